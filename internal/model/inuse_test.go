package model_test

import (
	"bytes"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/model"
	"github.com/idem-llm/idem/internal/model/modeltest"
)

const changed = "was changed while in use"

// inUse opens and fingerprints a copy of the Qwen3 fixture, and returns the path of its weights.
func inUse(t *testing.T) (m *model.Model, path string) {
	t.Helper()
	if runtime.GOOS == "windows" {
		t.Skip("Windows refuses to cut, move or delete a file in use")
	}
	dir := modeltest.Qwen3.Copy(t)
	m = open(t, dir, "")
	m.Fingerprint("")
	must(t, m.Check())
	return m, filepath.Join(dir, "model.safetensors")
}

// overwrite changes a weight in place.
func overwrite(t *testing.T, path string) {
	t.Helper()
	data, err := os.ReadFile(path)
	must(t, err)
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	must(t, err)
	at := len(data) - 1000
	_, err = file.WriteAt([]byte{data[at] ^ 1}, int64(at))
	must(t, err)
	must(t, file.Close())
}

func TestAWriteToAFileInUseIsNoticed(t *testing.T) {
	for name, change := range map[string]func(t *testing.T, path string){
		"a write": overwrite,
		"a cut":   func(t *testing.T, path string) { must(t, os.Truncate(path, 0)) },
		"a write by another name": func(t *testing.T, path string) {
			must(t, os.Link(path, path+".link"))
			overwrite(t, path+".link")
		},
		"a write whose time is set back": func(t *testing.T, path string) {
			time.Sleep(30 * time.Millisecond) // for the clock that stamps the copy's last change
			flipBit(t, filepath.Dir(path))
		},
	} {
		t.Run(name, func(t *testing.T) {
			m, path := inUse(t)
			change(t, path)
			wantError(t, m.Check(), path, changed)
			wantError(t, m.Check(), path, changed)
		})
	}
}

func TestAWriteJustAfterTheFileWasMadeIsNoticed(t *testing.T) {
	path := filepath.Join(t.TempDir(), "new.gguf")
	data, err := os.ReadFile(modeltest.Qwen3.GGUF())
	must(t, err)
	for range 5 {
		must(t, os.WriteFile(path, data, 0o600))
		m, err := model.Open(path, model.Options{})
		must(t, err)
		overwrite(t, path)
		wantError(t, m.Check(), changed)
		must(t, m.Close())
	}
}

func TestWhatLeavesTheMappedBytesAloneIsHarmless(t *testing.T) {
	tokens, _ := modeltest.Qwen3.Reference(t)
	want := digest(t, logits(t, open(t, modeltest.Qwen3.Folder(), ""), tokens))
	for name, change := range map[string]func(path string) error{
		"a rename over it": func(path string) error { return os.Rename(filepath.Join(filepath.Dir(path), "config.json"), path) },
		"a deletion":       os.Remove,
		"a new name":       func(path string) error { return os.Rename(path, path+".old") },
		"a second name":    func(path string) error { return os.Link(path, path+".link") },
		"new permissions":  func(path string) error { return os.Chmod(path, 0o400) },
		"a new config":     func(path string) error { return os.Truncate(filepath.Join(filepath.Dir(path), "config.json"), 0) },
	} {
		t.Run(name, func(t *testing.T) {
			m, path := inUse(t)
			time.Sleep(30 * time.Millisecond) // so that the change moves the file's times
			must(t, change(path))
			must(t, m.Check())
			m.Plan.Ops[0].(backend.Embed).Table.Release = func([]byte) { t.Error("a second check read the weights") }
			must(t, m.Check())
			m.Plan.Ops[0].(backend.Embed).Table.Release = func([]byte) {}
			if digest(t, logits(t, m, tokens)) != want {
				t.Error("the logits changed")
			}
		})
	}
}

func TestAChangeDuringHashingIsNotRemembered(t *testing.T) {
	for name, change := range map[string]func(*testing.T, string){
		"a write": overwrite,
		"a cut":   func(t *testing.T, path string) { must(t, os.Truncate(path, 0)) },
	} {
		t.Run(name, func(t *testing.T) {
			_, path := inUse(t)
			time.Sleep(30 * time.Millisecond) // files younger than a clock tick are never remembered
			m, cache := open(t, filepath.Dir(path), ""), t.TempDir()
			m.Plan.Ops[0].(backend.Embed).Table.Release = func([]byte) { change(t, path) }
			m.Fingerprint(cache)
			wantError(t, m.Check(), path, changed)
			if memos, _ := filepath.Glob(filepath.Join(cache, "*", "*")); len(memos) > 0 {
				t.Errorf("the digest was kept in %v", memos)
			}
		})
	}
}

func TestADraftersFilesAreWatchedToo(t *testing.T) {
	m, dir := open(t, modeltest.Target.Folder(), ""), modeltest.DFlash.Copy(t)
	d, path := openDrafter(t, m, dir), filepath.Join(dir, "model.safetensors")
	if want := []string{path, filepath.Join(dir, "config.json")}; !slices.Equal(d.Files(), want) {
		t.Errorf("its files are %v, want %v", d.Files(), want)
	}
	overwrite(t, path)
	wantError(t, d.Check(), path, changed)
	must(t, m.Check())
}

func TestAChangeDuringConversionLeavesNoFile(t *testing.T) {
	for name, c := range map[string]struct {
		before bool
		change func(*testing.T, string)
	}{
		"a write": {false, overwrite},
		"a cut":   {true, func(t *testing.T, path string) { must(t, os.Truncate(path, 0)) }},
	} {
		t.Run(name, func(t *testing.T) {
			m, path := inUse(t)
			if c.before {
				c.change(t, path)
			}
			out := t.TempDir()
			wantError(t, m.Convert(t.Context(), filepath.Join(out, "out.gguf"), func(int64, int64) { c.change(t, path) }), path, changed)
			if left, _ := os.ReadDir(out); len(left) > 0 {
				t.Errorf("it left %v", left)
			}
		})
	}
}

func TestConversionReplacesNoFileOfItsSource(t *testing.T) {
	for _, f := range []modeltest.Fixture{modeltest.Llama, modeltest.Qwen2, modeltest.Qwen35, modeltest.NVFP4ModelOpt} {
		dir, elsewhere := f.Copy(t), t.TempDir()
		m := open(t, dir, "")
		entries, err := os.ReadDir(dir)
		must(t, err)
		for _, entry := range entries {
			path, hard, soft := filepath.Join(dir, entry.Name()), filepath.Join(elsewhere, entry.Name()), filepath.Join(elsewhere, entry.Name()+".gguf")
			must(t, os.Link(path, hard))
			modeltest.Link(t, path, soft)
			for _, output := range []string{path, dir + "/../" + filepath.Base(dir) + "/" + entry.Name(), hard, soft} {
				wantError(t, m.Convert(t.Context(), output, nil), "would be lost")
			}
			got, _ := os.ReadFile(path)
			if want, _ := os.ReadFile(filepath.Join(f.Folder(), entry.Name())); !bytes.Equal(got, want) {
				t.Errorf("%s was replaced", path)
			}
		}
		for range 2 { // a GGUF beside them is no part of the model
			must(t, m.Convert(t.Context(), filepath.Join(dir, "model.gguf"), nil))
		}
	}
}

func TestConversionRemovesWhatKilledOnesLeft(t *testing.T) {
	dir := t.TempDir()
	stays := map[string]bool{
		"out.gguf.ABCD2345.partial": false, "old.gguf.ABCD2345.partial": false,
		"growing.gguf.ABCD2345.partial": true, "old.gguf.partial": true, "old.txt.ABCD2345.partial": true,
	}
	for name := range stays {
		path := filepath.Join(dir, name)
		must(t, os.WriteFile(path, []byte("GGUF"), 0o600))
		if name[:3] == "old" {
			must(t, os.Chtimes(path, time.Time{}, time.Now().Add(-2*time.Hour)))
		}
	}
	must(t, open(t, modeltest.Qwen3.Folder(), "").Convert(t.Context(), filepath.Join(dir, "out.gguf"), nil))
	for name, want := range stays {
		if _, err := os.Stat(filepath.Join(dir, name)); (err == nil) != want {
			t.Errorf("%s: is there: %v", name, err == nil)
		}
	}
}

func BenchmarkCheck(b *testing.B) {
	m := open(b, modeltest.Qwen3.GGUF(), "")
	for b.Loop() {
		must(b, m.Check())
	}
}
