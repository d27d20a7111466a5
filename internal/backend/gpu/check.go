package gpu

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
)

// ErrCheck is a device whose results are not the CPU's.
var ErrCheck = errors.New("the self-check failed")

// usage maps each kernel of a program to the first op of the main plan that launches it, or to -1 for an entry's.
type usage map[*lazyKernel]int

// usageIn lists the kernels of passes with some shapes.
func (c *compiled) usageIn(shapes ...shape) usage {
	used := usage{}
	for n, e := range append(slices.Clone(c.entries), c.replay) {
		for _, segment := range e.segments {
			for _, s := range shapes {
				for stage, spec := range segment.eachLaunch(s) {
					k, _ := c.kernels.find(spec)
					if _, known := used[k]; known {
						continue
					}
					used[k] = stage.op
					if n > 0 && e != c.replay {
						used[k] = -1
					}
				}
			}
		}
	}
	return used
}

// check compiles every kernel of a program and, unless it remembers that they have passed, compares them with the CPU.
func (b *Backend) check(c *compiled) error {
	needed := c.usageIn(c.shapes()...)
	slow := time.AfterFunc(2*time.Second, func() {
		b.options.Log.Info("compiling and checking kernels, which is slow only the first time", "device", b.name(), "kernels", len(needed))
	})
	defer slow.Stop()
	var loading errgroup.Group
	loading.SetLimit(b.options.Host.Threads())
	for k := range needed {
		loading.Go(func() error {
			_, err := k.load()
			return err
		})
	}
	if err := loading.Wait(); err != nil {
		return advise(err)
	}
	record := b.recordOf(needed)
	if _, err := os.Stat(record); record != "" && err == nil {
		return nil
	}
	if err := c.compare(needed); err != nil {
		return advise(err)
	}
	if record != "" {
		if err := errors.Join(os.MkdirAll(filepath.Dir(record), 0o700), os.WriteFile(record, nil, 0o600)); err != nil {
			b.options.Log.Warn("the self-check has passed, but will run again next time", "cause", err)
		}
	}
	return nil
}

// recordOf names the empty file that says that these kernels have passed with this driver, card and build, or "".
func (b *Backend) recordOf(kernels usage) string {
	if b.options.CheckDir == "" {
		return ""
	}
	var sources []string
	for k := range kernels {
		sources = append(sources, k.source().Code)
	}
	slices.Sort(sources)
	build, _ := debug.ReadBuildInfo()
	hash := sha256.New()
	_, _ = fmt.Fprint(hash, b.device.Properties(), build, sources)
	return filepath.Join(b.options.CheckDir, hex.EncodeToString(hash.Sum(nil)[:16]))
}

// compare runs the needed kernels and the CPU on the same small inputs, with the model's own weights.
func (c *compiled) compare(needed usage) error {
	plan, where := c.excerpt(needed)
	t, err := newTrial(c, plan, where)
	if err != nil {
		return err
	}
	err = errors.Join(t.run(c), t.close())
	for k := range needed {
		if err == nil && !t.device.launched[k] {
			err = fmt.Errorf("%w: it did not reach a kernel of op %d", ErrCheck, needed[k])
		}
	}
	return err
}

