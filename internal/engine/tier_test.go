package engine

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/engine/disk"
)

func cacheFiles(dir, suffix string) []string {
	return must(filepath.Glob(filepath.Join(dir, "*", "*"+suffix)))
}

func TestARestartIsWarm(t *testing.T) {
	eachFake(t, func(t *testing.T, s subject) {
		dir := t.TempDir()
		r := newRig(t, s, setup{dir: dir})
		first := r.ask(text(1, 3000), Hint{500, true})
		expect(t, "written before the stop", r.Stats().Disk.BytesWritten, 0)
		r.close()

		r = newRig(t, s, setup{dir: dir, chunk: 7})
		salted := request(text(1, 100), 1)
		salted.CacheSalt = "salt"
		expect(t, "cached under another salt", r.askAll(salted)[0].Cached, 0)
		for _, a := range r.askAll(first.request, first.request, first.request) {
			expect(t, "cached", a.Cached, 2999)
		}
		if read, all := r.Stats().Disk.BytesRead, r.Stats().Disk.Bytes; read == 0 || read > all*5/4 {
			t.Errorf("read %d bytes of a folder of %d", read, all)
		}
		expect(t, "appended turn", r.ask(first.history(1, 2)).Computed, 3)
		expect(t, "after the system prompt", r.ask(edit(text(1, 600), 500)).Cached, 500)

		other := s
		other.name = "another model"
		expect(t, "cached for another model", newRig(t, other, setup{dir: dir}).ask(text(1, 100)).Cached, 0)
	})
}

func TestIdleStateSurvivesACrash(t *testing.T) {
	dir := t.TempDir()
	r := newRig(t, fakeHybrid, setup{dir: dir, idle: time.Millisecond})
	first := r.ask(text(1, 300))
	r.await(func(Stats) bool { return len(cacheFiles(dir, ".page")) == 5 && len(cacheFiles(dir, ".snap")) == 2 })
	expect(t, "restored", newRig(t, fakeHybrid, setup{dir: dir}).ask(first.history(1)).Restored, 307)
}

func TestUselessSnapshotsAreNotKeptOnDisk(t *testing.T) {
	for name, restart := range map[string]bool{"one run": false, "a run a turn": true} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			r := newRig(t, fakeHybrid, setup{dir: dir})
			history := text(1, 100)
			for turn := range 12 {
				if restart {
					r.close()
					r = newRig(t, fakeHybrid, setup{dir: dir})
				}
				prompt := slices.Concat(history, text(turn, 20))
				a := r.ask(prompt, Hint{100, true}, Hint{len(prompt) - 4, true})
				history = a.history()
				if !restart && turn%2 == 0 {
					history = edit(history, len(prompt)-2) // as a template drops reasoning
				}
			}
			r.close()
			// After the system prompt, and the last turn's three.
			expect(t, "snapshots", len(cacheFiles(dir, ".snap")), 4)
		})
	}
}

func TestDamagedFilesCostOnlyHits(t *testing.T) {
	damage := map[string]func([]byte) []byte{
		"cut":             func(b []byte) []byte { return b[:len(b)-1] },
		"emptied":         func([]byte) []byte { return nil },
		"lengthened":      func(b []byte) []byte { return append(b, 0) },
		"altered header":  func(b []byte) []byte { b[50]++; return b },
		"altered payload": func(b []byte) []byte { b[len(b)-fakePage]++; return b },
	}
	for name, spoil := range damage {
		for _, suffix := range []string{".page", ".snap"} {
			for when, running := range map[string]bool{"stopped": false, "running": true} {
				t.Run(name+suffix+" while "+when, func(t *testing.T) {
					dir := t.TempDir()
					r := newRig(t, fakeHybrid, setup{dir: dir})
					r.ask(text(1, 300))
					r.close()
					if running {
						r = newRig(t, fakeHybrid, setup{dir: dir})
					}
					for _, path := range cacheFiles(dir, suffix) {
						if err := os.WriteFile(path, spoil(must(os.ReadFile(path))), 0o600); err != nil {
							t.Fatal(err)
						}
					}
					if !running {
						r = newRig(t, fakeHybrid, setup{dir: dir})
					}
					expect(t, "cached", r.ask(text(1, 300)).Cached, 0)
					dropped := r.Stats().Disk.Dropped
					expect(t, "dropped and logged", dropped > 0 && r.log.count("damaged") == int(dropped), true)
					r.close()
					expect(t, "cached once mended", newRig(t, fakeHybrid, setup{dir: dir}).ask(text(1, 300)).Cached, 299)
				})
			}
		}
	}
}

func TestAnUnwritableDiskCostsOnlyHits(t *testing.T) {
	// A folder under a file cannot be written even by root.
	file := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(file, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	for name, dir := range map[string]string{"unwritable": filepath.Join(file, "cache"), "full": t.TempDir()} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, fakeHybrid, setup{dir: dir, context: 600, pages: 1, slots: 1})
			if name == "full" {
				r.freeDisk.Store(5 << 30)
			}
			for i := range 4 {
				r.ask(text(i, 500))
			}
			expect(t, "miss", r.ask(text(0, 500)).Miss.Reason, MissEvicted)
			r.close()
			expect(t, "failed writes counted", r.Stats().Disk.WriteErrors > 0, true)
			expect(t, "log lines", r.log.count("cannot write"), 1)
			expect(t, "files", len(cacheFiles(dir, ".page")), 0)
		})
	}
}

func TestTwoEnginesShareAFolderThatIsClearedUnderThem(t *testing.T) {
	dir := t.TempDir()
	t.Run("engines", func(t *testing.T) {
		for _, name := range []string{"clearing", "other"} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				r := newRig(t, fakeHybrid, setup{dir: dir, diskCap: 60000, context: 600, pages: 1, slots: 1})
				for i := range 60 {
					r.ask(text(i%5, 300+4*i))
					if name == "clearing" && i == 30 {
						_, _ = disk.Clear(dir) // it may meet a file that is open
					}
				}
				expect(t, "files found damaged", r.Stats().Disk.Dropped, 0)
			})
		}
	})
	if size := must(disk.List(dir))[0].Bytes; size > 60000*5/4 {
		t.Errorf("the folder holds %d bytes", size)
	}
}

func TestAFileThatVanishedIsWrittenAgainOnceItIsUsed(t *testing.T) {
	eachFake(t, func(t *testing.T, s subject) {
		c := setup{dir: t.TempDir()}
		r := newRig(t, s, c)
		first := r.ask(text(1, 300))
		expect(t, "saved", r.Save(t.Context()), nil)
		must(disk.Clear(c.dir))
		next := r.ask(first.history(1))
		r.close()
		expect(t, "restored", newRig(t, s, c).ask(next.history(1)).Restored, len(next.history())-1)
	})
}

// What two failed requests leave of their pages is the same tokens, and so has one file.
func TestAVanishedFileOfTwoPagesCostsOnlyHits(t *testing.T) {
	c := setup{dir: t.TempDir(), chunk: 16, run: func(p backend.Program, b *backend.Batch, out *backend.Outputs) error {
		if b.Runs[0].Start > 20 {
			return errors.New("planted")
		}
		return p.Run(b, out)
	}}
	r := newRig(t, fakeDense, c)
	start := text(1, 10)
	r.ask(start)
	for seed := range 2 {
		a := r.together(request(slices.Concat(start, text(seed, 40)), 1))[0]
		expect(t, "finish", a.Finish, FinishError)
	}
	expect(t, "saved", r.Save(t.Context()), nil)
	r.room.Store(0)
	r.await(func(s Stats) bool { return s.StateResident == 0 })
	must(disk.Clear(c.dir))
	if !t.Failed() { // after a failed audit, the request would look for the file for ever
		expect(t, "cached", r.ask(start).Cached, 0)
	}
}
