package hub

import (
	"cmp"
	"context"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// A projector is a GGUF's vision tower, which llama.cpp keeps in an mmproj file.

var (
	projectorPattern = regexp.MustCompile(`(?i)mmproj(-model\b)?`)
	// projectorQuants are in the order in which they are taken, and before any others.
	projectorQuants = []string{"F16", "BF16", "F32", "Q8_0"}
	// preprocessorNames say how a folder's model takes images.
	preprocessorNames = []string{"preprocessor_config.json", "processor_config.json"}
)

// ProjectorPath returns where to write the projector of a GGUF, so that Projector finds it.
func ProjectorPath(model string) string {
	dir, name := filepath.Split(model)
	return filepath.Join(dir, "mmproj-"+name)
}

// Projector returns the one that lies beside a GGUF model, or "". A folder may hold many models, so the projector
// must bear this one's name, or no name where there is no other model. In a repository's snapshot any will do.
func Projector(model string) string {
	if own := ProjectorPath(model); sizeOf(own) >= 0 {
		return own
	}
	model, err := filepath.Abs(model)
	if err != nil {
		return ""
	}
	dir, name := filepath.Dir(model), nameOfModel(filepath.Base(model))
	if isQuantName(filepath.Base(dir)) && len(readFolder(dir).projectors(name)) == 0 { // a folder for each quantisation
		dir = filepath.Dir(dir)
	}
	files := readFolder(dir)
	alone := !slices.ContainsFunc(files.models(), func(v Variant) bool { return v.Quant != "" && modelName(v.stem) != name })
	inSnapshot := filepath.Base(filepath.Dir(dir)) == "snapshots"
	for _, f := range files.projectors(name) {
		if own := nameOfProjector(f); own == name || own == "" && alone || inSnapshot {
			return filepath.Join(dir, f.Path)
		}
	}
	return ""
}

func nameOfModel(file string) string {
	return modelName(splitPattern.ReplaceAllString(strings.TrimSuffix(file, ggufSuffix), "$1"))
}

func nameOfProjector(f file) string {
	return nameOfModel(projectorPattern.ReplaceAllString(path.Base(f.Path), ""))
}

// projectors ranks those at the top: by a model's name, and then by precision.
func (l listing) projectors(model string) listing {
	found := slices.DeleteFunc(slices.Clone(l), func(f file) bool {
		return !strings.HasSuffix(f.Path, ggufSuffix) || !projectorPattern.MatchString(f.Path) || strings.Contains(f.Path, "/")
	})
	rank := func(f file) []int {
		precision := slices.Index(projectorQuants, quantName(strings.TrimSuffix(f.Path, ggufSuffix)))
		return []int{differs(nameOfProjector(f), model), differs(nameOfProjector(f), ""), (precision + len(projectorQuants) + 1) % (len(projectorQuants) + 1)}
	}
	slices.SortFunc(found, func(a, b file) int { return cmp.Or(slices.Compare(rank(a), rank(b)), cmp.Compare(a.Path, b.Path)) })
	return found
}

// fetchForImages fetches what a set of weights needs to take images. The model answers text without it.
func (s *session) fetchForImages(ctx context.Context, commit string, files listing, v Variant) {
	wanted := slices.DeleteFunc(slices.Clone(files), func(f file) bool { return !slices.Contains(preprocessorNames, f.Path) })
	if v.Quant != "" {
		wanted = files.projectors(modelName(v.stem))
		wanted = wanted[:min(len(wanted), 1)]
	}
	if len(wanted) == 0 || drafterKind(v.stem) != "" {
		return
	}
	if err := s.fetch(ctx, commit, wanted); err != nil && ctx.Err() == nil {
		s.notice("the model will take no images until `idem pull` has fetched the rest: %v", err)
	}
}

func isQuantName(name string) bool { return strings.EqualFold(name, quantName("-"+name)) }
