package idem_test

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/idem-llm/idem"
	"github.com/idem-llm/idem/internal/model/modeltest"
)

func overwrite(path string) error {
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err == nil {
		_, err = file.WriteAt([]byte(strings.Repeat("\x11", int(info.Size()/2))), info.Size()/2)
	}
	return err
}

func cachedState(t *testing.T, dir string) (names []string) {
	t.Helper()
	err := filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
		if ext := filepath.Ext(path); ext == ".page" || ext == ".snap" {
			names = append(names, path)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return names
}

func TestChangingAFileInUseFailsBeforeAnythingIsReturnedOrCached(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("a mapped file cannot be cut there")
	}
	for name, change := range map[string]func(string) error{"written": overwrite, "cut": func(path string) error { return os.Truncate(path, 0) }} {
		for _, whose := range []string{"model", "drafter"} {
			t.Run(whose+" "+name, func(t *testing.T) {
				folders := map[string]string{"model": modeltest.Target.Copy(t), "drafter": modeltest.DFlash2.Copy(t)}
				opts := idem.Options{CacheDir: t.TempDir(), Draft: folders["drafter"], Context: 512}
				model := load(t, folders["model"], opts)
				complete(t.Context(), t, model, idem.Settings{MaxTokens: 4})
				if err := model.SaveCache(t.Context()); err != nil {
					t.Fatal(err)
				}
				before := cachedState(t, opts.CacheDir)
				path := filepath.Join(folders[whose], "model.safetensors")
				if !slices.Contains(model.Info().Files, path) || len(before) == 0 {
					t.Fatalf("%d files are cached, and the model's are %q", len(before), model.Info().Files)
				}
				if err := change(path); err != nil {
					t.Fatal(err)
				}

				stream, err := model.GenerateText(t.Context(), strings.Repeat("another prompt ", 20), idem.Settings{MaxTokens: 4})
				if err == nil {
					for event := range stream.Events() {
						t.Errorf("it returned %+v", event)
					}
					_, err = stream.Wait()
				}
				if err == nil || !strings.Contains(err.Error(), "model.safetensors") || context.Cause(model.Failed()) == nil {
					t.Errorf("the request gave %v, and the model %v", err, context.Cause(model.Failed()))
				}
				if err := model.Close(); err != nil {
					t.Error(err)
				}
				if after := cachedState(t, opts.CacheDir); !slices.Equal(before, after) {
					t.Errorf("the cache had %d files, and now has %d", len(before), len(after))
				}
			})
		}
	}
}

func askAbout(t *testing.T, model *idem.Model, image idem.Part) error {
	stream, err := model.Chat(t.Context(), &idem.Conversation{Messages: []idem.Message{says(idem.User, image)}}, idem.Settings{MaxTokens: 1})
	if err == nil {
		_, err = stream.Wait()
	}
	return err
}

func TestATowersFileMayBeMovedButNotWritten(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("a mapped file cannot be moved there")
	}
	path := modeltest.Qwen35Vision.GGUF()
	files, tower := load(t, path, idem.Options{}).Info().Files, filepath.Join(t.TempDir(), "mmproj.gguf")
	content, err := os.ReadFile(files[len(files)-1])
	if err := errors.Join(err, os.WriteFile(tower, content, 0o600)); err != nil {
		t.Fatal(err)
	}
	model := load(t, path, idem.Options{Projector: tower})
	if err := errors.Join(os.Rename(tower, tower+".old"), askAbout(t, model, pattern(32, 32, 0, 0))); err != nil {
		t.Fatalf("after a move: %v", err)
	}
	if err := overwrite(tower + ".old"); err != nil {
		t.Fatal(err)
	}
	err = askAbout(t, model, pattern(32, 32, 1, 0))
	if err == nil || !strings.Contains(err.Error(), "mmproj.gguf") || model.Failed().Err() == nil {
		t.Errorf("after a write the request gave %v, and the model %v", err, context.Cause(model.Failed()))
	}
}

func TestAClosedModelReadsNoTower(t *testing.T) {
	model := load(t, modeltest.Idefics3.Folder(), idem.Options{})
	if err := errors.Join(model.Close(), askAbout(t, model, pattern(32, 32, 0, 0))); !errors.Is(err, idem.ErrClosed) {
		t.Errorf("got %v", err)
	}
}
