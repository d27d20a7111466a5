package hub

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"
)

// repoCache is one repository's part of the cache:
//
//	models--OWNER--REPO/blobs/CHECKSUM            content; CHECKSUM.incomplete while it arrives
//	models--OWNER--REPO/snapshots/COMMIT/PATH     a link to a blob
//	models--OWNER--REPO/refs/main                 the commit in use
//	models--OWNER--REPO/.idem/COMMIT.json         the commit's listing; other clients ignore it
//	.locks/models--OWNER--REPO/CHECKSUM.lock      held while a blob is written
type repoCache struct{ dir, locks string }

func newRepoCache(root, repo string) repoCache {
	name := "models--" + strings.ReplaceAll(repo, "/", "--")
	return repoCache{filepath.Join(root, name), filepath.Join(root, ".locks", name)}
}

func (r repoCache) blob(f file) string    { return filepath.Join(r.dir, "blobs", f.Checksum) }
func (r repoCache) partial(f file) string { return r.blob(f) + ".incomplete" }
func (r repoCache) refPath() string       { return filepath.Join(r.dir, "refs", "main") }

func (r repoCache) snapshot(commit, path string) string {
	return filepath.Join(r.dir, "snapshots", commit, filepath.FromSlash(path))
}

func (r repoCache) listingPath(commit string) string {
	return filepath.Join(r.dir, ".idem", commit+".json")
}

// commit returns the revision in use, if there is one.
func (r repoCache) commit() (string, bool) {
	content, err := os.ReadFile(r.refPath())
	commit := strings.TrimSpace(string(content))
	return commit, err == nil && commitPattern.MatchString(commit)
}

func (r repoCache) setCommit(commit string) error {
	if current, _ := r.commit(); current == commit {
		return nil
	}
	return writeFile(r.refPath(), []byte(commit))
}

// listing returns the saved listing of a commit. A damaged one counts as absent.
func (r repoCache) listing(commit string) (listing, bool) {
	var files listing
	content, err := os.ReadFile(r.listingPath(commit))
	if err != nil || json.Unmarshal(content, &files) != nil {
		return nil, false
	}
	return files, !slices.ContainsFunc(files, func(f file) bool { return !f.isSafe() })
}

func (r repoCache) saveListing(commit string, files listing) error {
	content, err := json.Marshal(files)
	if err != nil {
		return err
	}
	return writeFile(r.listingPath(commit), content)
}

// scan lists the files that can be read in a snapshot, without checksums.
func (r repoCache) scan(commit string) listing {
	var files listing
	snapshot := os.DirFS(r.snapshot(commit, ""))
	_ = fs.WalkDir(snapshot, ".", func(path string, _ fs.DirEntry, _ error) error {
		if info, err := fs.Stat(snapshot, path); err == nil && info.Mode().IsRegular() {
			files = append(files, file{Path: path, Size: info.Size()})
		}
		return nil
	})
	return files
}

// place puts a blob in a snapshot. Where it cannot be linked, as on exFAT, it is moved there.
func (r repoCache) place(commit string, f file, link func(blob, name string) error) error {
	path := r.snapshot(commit, f.Path)
	if replace(path, func(temp string) error { return link(r.blob(f), temp) }) == nil || sizeOf(path) == f.Size {
		return nil // another client may have placed it, and on Windows be holding it open
	}
	return os.Rename(r.blob(f), path)
}

// link makes a relative symbolic link or, where that needs a privilege or cannot be followed, a hard one.
func link(blob, name string) error {
	if target, err := filepath.Rel(filepath.Dir(name), blob); err == nil && os.Symlink(target, name) == nil {
		if sizeOf(name) >= 0 {
			return nil
		}
		_ = os.Remove(name) // or the hard link fails, and says so
	}
	return os.Link(blob, name)
}

func writeFile(path string, content []byte) error {
	return replace(path, func(temp string) error { return os.WriteFile(temp, content, 0o666) })
}

// replace makes a file under another name and moves it into place, so that readers never see part of it.
func replace(path string, create func(temp string) error) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return err
	}
	temp := filepath.Join(filepath.Dir(path), "."+rand.Text())
	defer os.Remove(temp)
	if err := create(temp); err != nil {
		return err
	}
	// Windows does not replace a file while another client reads it.
	for wait := time.Millisecond; ; wait *= 2 {
		if err := os.Rename(temp, path); err == nil || runtime.GOOS != "windows" || wait > time.Second {
			return err
		}
		time.Sleep(wait)
	}
}

// lock waits for the right to write a blob. Closing the file gives it up, and so does the death of
// the process.
func (r repoCache) lock(ctx context.Context, f file) (*os.File, error) {
	const pollInterval = 100 * time.Millisecond
	if err := os.MkdirAll(r.locks, 0o777); err != nil {
		return nil, err
	}
	path := filepath.Join(r.locks, f.Checksum+".lock")
	for {
		lock, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o666)
		if err != nil {
			return nil, err
		}
		held, err := tryLock(lock)
		// Python's client may delete the file as it lets go, and a lock on a deleted file excludes nobody.
		if held && isStillAt(lock, path) {
			return lock, nil
		}
		if err := errors.Join(err, lock.Close()); err != nil {
			return nil, &fs.PathError{Op: "lock", Path: path, Err: err}
		}
		if err := sleep(ctx, pollInterval); err != nil {
			return nil, err
		}
	}
}

func isStillAt(open *os.File, path string) bool {
	a, errA := open.Stat()
	b, errB := os.Stat(path)
	return errA == nil && errB == nil && os.SameFile(a, b)
}

// sizeOf returns the size of a regular file, or -1.
func sizeOf(path string) int64 {
	if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() {
		return info.Size()
	}
	return -1
}
