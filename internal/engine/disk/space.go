package disk

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	"github.com/idem-llm/idem/internal/base/host"
)

const (
	// keepFree is the part of the disk that the cache never takes.
	keepFree = 5 << 30
	// MaxFiles bounds the time that a start takes, where a model's files are tiny.
	MaxFiles = 1 << 16
	// rescans is how often the folder is listed while a capacity's worth is written. It bounds how
	// far servers that share the folder can overshoot.
	rescans = 16
	// abandoned is the age at which a temporary file's writer is taken to have died.
	abandoned = time.Hour
	// clockSkew is how far ahead a file system that rounds times may date a file that was just used.
	clockSkew = 2 * time.Second
	// redatedAge is the age that a file from the future is given, so that it goes before what is in use.
	redatedAge = 10 * time.Minute
)

var errOlderThanAll = errors.New("the cache is full of entries used more recently")

// space tracks a folder's size. Modification times are the only record of use, so that several
// processes need no lock and no shared index.
type space struct {
	bytes, files atomic.Int64 // as of the last scan, with this store's changes since
	unscanned    int64        // bytes written since
	oldest       []file       // as of the last scan, in order
	// known holds the names of the entries that this store has offered or written, and not seen go.
	known map[string]bool
	gone  []Key
}

func (s *Store) scan() {
	s.oldest, s.unscanned = nil, 0
	models, _ := modelDirs(s.opts.Dir) // an unreadable folder is reported by the first write
	var bytes int64
	unseen := maps.Clone(s.known)
	for _, model := range models {
		for _, f := range filesIn(model) {
			if f.temporary() && time.Since(f.used) > abandoned && os.Remove(f.path()) == nil {
				continue
			}
			s.oldest = append(s.oldest, f)
			bytes += f.size
			if model == s.dir {
				delete(unseen, f.name)
			}
		}
	}
	// Else the caller's index would keep, without bound, all that other servers displace.
	for name := range unseen {
		if _, err := os.Stat(filepath.Join(s.dir, name)); errors.Is(err, fs.ErrNotExist) {
			s.lose(name)
		}
	}
	slices.SortFunc(s.oldest, byUse)
	redate(s.oldest)
	s.bytes.Store(bytes)
	s.files.Store(int64(len(s.oldest)))
}

func byUse(a, b file) int { return a.used.Compare(b.used) }

func inFuture(f file) bool { return time.Until(f.used) > clockSkew }

// redate moves into the past, in their order, the sorted files that a wrong clock has dated in the future.
// Else they would outlast all that is written until then.
func redate(files []file) {
	first := slices.IndexFunc(files, inFuture)
	if first < 0 {
		return
	}
	past := time.Now().Add(-redatedAge)
	for i := first; i < len(files); i++ {
		f, used := &files[i], past.Add(time.Duration(i)*time.Microsecond)
		_ = os.Chtimes(f.path(), used, used) // the time that results is read back
		if info, err := os.Stat(f.path()); err == nil {
			f.used = info.ModTime()
		}
	}
	slices.SortFunc(files, byUse)
}

func (s *Store) lose(name string) {
	delete(s.known, name)
	s.gone = append(s.gone, keyOf(name))
}

func (s *Store) added(size int64) {
	s.bytes.Add(size)
	s.files.Add(1)
	s.unscanned += size
}

func (s *Store) remove(path string) {
	if info, err := os.Stat(path); err == nil && os.Remove(path) == nil {
		s.bytes.Add(-info.Size())
		s.files.Add(-1)
	}
}

// makeRoom removes files last used before the given time until size more bytes fit.
func (s *Store) makeRoom(size int64, used time.Time) error {
	if s.unscanned > s.opts.Capacity/rescans {
		s.scan()
	}
	free, err := s.opts.FreeDisk(s.dir)
	if err != nil {
		return err
	}
	capacity := min(s.opts.Capacity, s.bytes.Load()+free-keepFree)
	if size > s.opts.Capacity {
		return fmt.Errorf("an entry of %s is larger than --cache-disk", host.Size(size))
	}
	if size > capacity {
		return fmt.Errorf("the disk has %s free, and its last %s are left alone", host.Size(free), host.Size(keepFree))
	}
	for rescanned := false; s.bytes.Load()+size > capacity || s.files.Load() >= MaxFiles; {
		if len(s.oldest) == 0 || s.oldest[0].used.After(used) {
			// Once is the most, since on Windows a listing can go on giving a file another time than Stat does.
			stale := s.unscanned > 0 || len(s.oldest) > 0 && inFuture(s.oldest[0])
			if rescanned || !stale {
				return errOlderThanAll
			}
			s.scan()
			rescanned = true
			continue
		}
		f := s.oldest[0]
		s.oldest = s.oldest[1:]
		if info, err := os.Stat(f.path()); err != nil || !info.ModTime().Equal(f.used) {
			s.unscanned++ // removed or used meanwhile, so the scan is out of date
			continue
		}
		s.remove(f.path())
		if f.dir == s.dir && s.known[f.name] {
			s.lose(f.name)
		}
	}
	return nil
}
