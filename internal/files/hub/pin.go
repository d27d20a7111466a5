package hub

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// pin holds a name to the weights that it gave. A repository has one refs/main, but each of its
// quantisations must stay as it was pulled.
type pin struct {
	Quant  string `json:"quant"` // as it was asked for, in upper case
	Commit string `json:"commit"`
	File   string `json:"file"` // a GGUF's first file, or empty for safetensors
}

func newPin(quant, commit string, v Variant) pin {
	return pin{strings.ToUpper(quant), commit, v.firstFile()}
}

func (r repoCache) pinsPath() string { return filepath.Join(r.dir, ".idem", "pins.json") }

// pins returns the newest first, without those whose snapshot was deleted. A damaged list counts as empty.
func (r repoCache) pins() []pin {
	var pins []pin
	content, err := os.ReadFile(r.pinsPath())
	if err != nil || json.Unmarshal(content, &pins) != nil {
		return nil
	}
	return slices.DeleteFunc(pins, func(p pin) bool {
		return !commitPattern.MatchString(p.Commit) || !isLocal(r.snapshot(p.Commit, ""))
	})
}

// withMain adds the weights in the snapshot of refs/main that have no pin, such as another client's.
func (r repoCache) withMain(pins []pin) []pin {
	commit, ok := r.commit()
	if !ok {
		return pins
	}
	present := r.scan(commit)
	for _, v := range slices.Concat(present.models(), present.drafters()) {
		if !slices.ContainsFunc(pins, func(p pin) bool { return p.File == v.firstFile() }) {
			pins = append(pins, newPin(v.firstFile(), commit, v))
		}
	}
	return pins
}

// find returns the downloaded weights that a name stands for.
func (r repoCache) find(quant string) (pin, bool) {
	pins := r.withMain(r.pins())
	if i := slices.IndexFunc(pins, func(p pin) bool { return p.Quant == strings.ToUpper(quant) }); i >= 0 {
		return pins[i], true
	}
	for _, p := range pins { // they may have come under another name
		if v, err := r.known(p.Commit).choose(quant); err == nil && v.firstFile() == p.File {
			return newPin(quant, p.Commit, v), true
		}
	}
	return pin{}, false
}

// pin records weights, and moves their other names with them. All other weights stay where they are,
// even if refs/main moves next.
func (r repoCache) pin(ctx context.Context, added pin) error {
	lock, err := r.lock(ctx, "pins")
	if err != nil {
		return err
	}
	defer lock.Close()
	pins := []pin{added}
	for _, p := range r.withMain(r.pins()) {
		if p.File == added.File {
			p.Commit = added.Commit
		}
		if p.Quant != added.Quant {
			pins = append(pins, p)
		}
	}
	return r.savePins(pins)
}

func (r repoCache) savePins(pins []pin) error {
	content, err := json.Marshal(pins)
	if err != nil {
		return err
	}
	return writeFile(r.pinsPath(), content)
}
