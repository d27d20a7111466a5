package disk

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/idem-llm/idem/internal/backend"
)

const (
	labelFile  = "model.txt" // the fingerprint and the model's name, a line each
	tempPrefix = "writing-"
)

// Only what matches these is ever counted or removed, whatever else the folder holds.
var (
	modelDirName = regexp.MustCompile(`^v\d+-[0-9a-f]{16}$`)
	entryName    = regexp.MustCompile(`^([0-9a-f]{64}\.(page|snap)|` + tempPrefix + `\d+)$`)
)

// Usage is what one model keeps in a folder.
type Usage struct {
	Fingerprint, Model string
	Pages, Snapshots   int
	Bytes              int64
	LastUsed           time.Time
}

// DefaultDir returns the folder under the user's cache folder.
func DefaultDir() (string, error) {
	dir, err := os.UserCacheDir()
	if err != nil {
		return "", fmt.Errorf("cannot find a cache folder, so give --cache-dir: %w", err)
	}
	return filepath.Join(dir, "idem", "state"), nil
}

// List sums up a folder by model, the most recently used first. A missing folder is empty.
func List(dir string) ([]Usage, error) {
	models, err := modelDirs(dir)
	var list []Usage
	for _, model := range models {
		var u Usage
		label, _ := os.ReadFile(filepath.Join(model, labelFile)) // without it the entries are nameless
		u.Fingerprint, u.Model, _ = strings.Cut(strings.TrimSpace(string(label)), "\n")
		for _, f := range filesIn(model) {
			switch filepath.Ext(f.name) {
			case suffixes[backend.Page]:
				u.Pages++
			case suffixes[backend.Slot]:
				u.Snapshots++
			}
			u.Bytes += f.size
			if f.used.After(u.LastUsed) {
				u.LastUsed = f.used
			}
		}
		if u.Bytes > 0 {
			list = append(list, u)
		}
	}
	slices.SortFunc(list, func(a, b Usage) int { return b.LastUsed.Compare(a.LastUsed) })
	return list, err
}

// Clear removes every entry from a folder, and nothing else. It returns the bytes freed.
func Clear(dir string) (int64, error) {
	models, err := modelDirs(dir)
	var freed int64
	for _, model := range models {
		for _, f := range filesIn(model) {
			if err := os.Remove(f.path()); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return freed, err
			}
			freed += f.size
		}
		// These fail, harmlessly, if a server is writing or the user keeps something here.
		_ = os.Remove(filepath.Join(model, labelFile))
		_ = os.Remove(model)
	}
	return freed, err
}

type file struct {
	dir, name string
	size      int64
	used      time.Time
}

func (f *file) path() string { return filepath.Join(f.dir, f.name) }

func (f *file) temporary() bool { return strings.HasPrefix(f.name, tempPrefix) }

func modelDirs(dir string) ([]string, error) {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var dirs []string
	for _, e := range entries {
		if e.IsDir() && modelDirName.MatchString(e.Name()) {
			dirs = append(dirs, filepath.Join(dir, e.Name()))
		}
	}
	return dirs, err
}

// filesIn lists a model's files, leaving out what another process removes meanwhile.
func filesIn(dir string) []file {
	entries, _ := os.ReadDir(dir)
	var files []file
	for _, e := range entries {
		if !e.Type().IsRegular() || !entryName.MatchString(e.Name()) {
			continue
		}
		if info, err := e.Info(); err == nil {
			files = append(files, file{dir, e.Name(), info.Size(), info.ModTime()})
		}
	}
	return files
}
