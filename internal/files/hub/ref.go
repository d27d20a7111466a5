package hub

import (
	"regexp"
	"strings"
)

// Ref names a repository and, for GGUF, a quantisation in it.
type Ref struct {
	Repo  string // OWNER/REPO
	Quant string // or empty
}

// refPattern allows the address that people copy from the hub's pages.
var refPattern = regexp.MustCompile(`^(?:(?:https://)?(?:huggingface|hf)\.co/)?(\w[\w.-]{0,95}/\w[\w.-]{0,95})(?::([\w./+-]{1,255}))?$`)

// ParseRef reports whether model names a repository. A path that exists does not, nor does a
// missing one that ends in .gguf.
func ParseRef(model string) (Ref, bool) {
	match := refPattern.FindStringSubmatch(model)
	if match == nil || isLocal(model) {
		return Ref{}, false
	}
	// The hub forbids "--", which joins the two names in the cache.
	repo := match[1]
	if strings.Contains(repo, "--") || strings.Contains(repo, "..") || strings.HasSuffix(repo, ggufSuffix) {
		return Ref{}, false
	}
	return Ref{repo, match[2]}, true
}

func (r Ref) String() string {
	if r.Quant == "" {
		return r.Repo
	}
	return r.Repo + ":" + r.Quant
}
