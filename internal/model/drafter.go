package model

import "github.com/idem-llm/idem/internal/model/drafter"

// Drafter is a neural drafter joined to its target.
type Drafter struct{ *drafter.Drafter }

// HasMTP reports whether the model's files hold a multi-token prediction head.
func (m *Model) HasMTP() bool { return m.loaded.MTP != nil }

// OpenDrafter joins a drafter to the model, as drafter.Open does.
func (m *Model) OpenDrafter(name string) (*Drafter, error) {
	d, err := drafter.Open(m.loaded, name)
	if err != nil {
		return nil, err
	}
	return &Drafter{d}, nil
}

// Files is Model.Files for the drafter's own.
func (d *Drafter) Files() []string { return d.Weights.Paths() }

// Check is Model.Check for the drafter's own files.
func (d *Drafter) Check() error { return d.Weights.Unchanged() }

// StateFingerprint keys cached pages and slots, which depend on the drafter as well as on the target
// whose Fingerprint is given. Answers depend on the target alone. cacheDir is as for Model.Fingerprint.
func (d *Drafter) StateFingerprint(target, cacheDir string) string {
	return fingerprint(target, d.Plan, d.Weights, cacheDir)
}
