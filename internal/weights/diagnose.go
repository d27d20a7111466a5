package weights

import (
	"bytes"
	"errors"
	"fmt"
)

// Diagnose recognises what a failed download leaves in place of a model's file: nothing, a Git LFS
// pointer or a web page. It returns nil for anything else. The caller adds the file's name.
func Diagnose(content []byte) error {
	start := bytes.ToLower(bytes.TrimLeft(content[:min(len(content), 256)], "\ufeff \t\r\n"))
	switch {
	case len(content) == 0:
		return errors.New("the file is empty; download it again")
	case bytes.HasPrefix(start, []byte("version https://git-lfs")):
		return errors.New("this is a Git LFS pointer, not the file itself; run `git lfs pull`")
	case bytes.HasPrefix(start, []byte("<!doctype html")), bytes.HasPrefix(start, []byte("<html")):
		return errors.New("this is an HTML page, not a model file; download it again from a direct link")
	}
	return nil
}

// Truncated is the error for a file that ends before the named part does.
func Truncated(part string) error {
	return fmt.Errorf("the file is truncated: it ends before the end of %s; download it again", part)
}
