package idem_test

import (
	"go/parser"
	"go/token"
	"io/fs"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
)

const module = "github.com/idem-llm/idem"

// mayImport gives, for each group of packages, what it may import besides base and itself. A name that
// ends in "/" covers the packages below it too. A package belongs to the first group that covers it.
var mayImport = []struct {
	group   string
	imports []string
}{
	{"base/", nil},
	{"files/", nil},
	{"text/", nil},
	{"backend", nil},
	{"backend/layout", []string{"backend"}},
	{"backend/arith", []string{"backend", "backend/layout"}},
	{"backend/reference", seam},
	{"backend/cpu/", seam},
	{"backend/shard/", seam},
	{"backend/gpu/", append([]string{"backend/cpu/"}, seam...)},
	{"backend/backendtest", append([]string{"backend/reference"}, seam...)},
	{"model/", []string{"backend", "files/", "text/"}},
	{"engine/script", []string{"assemble", "engine", "text/"}}, // only tests import it
	{"engine/", []string{"backend", "text/sample"}},
	{"assemble/", []string{"backend", "backend/cpu", "backend/reference", "backend/shard/", "files/", "text/", "model/", "engine/"}},
	{".", []string{"assemble/", "engine/", "text/"}},
	{"gpu", []string{"assemble/", "backend", "backend/gpu/"}},
	{"api/", []string{".", "text/"}},
	{"server", []string{".", "text/", "api/"}},
	{"audit/", allButExecutors},
	{"cmd/", append([]string{"audit/", "gpu"}, allButExecutors...)},
}

var (
	seam            = []string{"backend", "backend/arith", "backend/layout"}
	allButExecutors = []string{"backend", "files/", "text/", "model/", "engine/", "assemble/", ".", "api/", "server"}
)

func covers(name, folder string) bool {
	return name == folder || strings.HasSuffix(name, "/") && strings.HasPrefix(folder+"/", name)
}

func allowed(from, to string) bool {
	for _, rule := range mayImport {
		if covers(rule.group, from) {
			names := append([]string{"base/", rule.group}, rule.imports...)
			return slices.ContainsFunc(names, func(name string) bool { return covers(name, to) })
		}
	}
	return false
}

func TestTheImportRulesForbid(t *testing.T) {
	for _, pair := range [][2]string{
		{"engine", "backend/cpu"}, {"backend/shard", "engine/disk"}, {"engine/draft", "model"}, {"audit/verify", "backend/cpu"},
		{"cmd/idem", "backend/shard/mpi"}, {"assemble", "backend/gpu"}, {".", "model"}, {"base/quant", "backend"}, {"unlisted", "base/mem"},
	} {
		if allowed(pair[0], pair[1]) {
			t.Errorf("%s may import %s", pair[0], pair[1])
		}
	}
}

func TestPackagesKeepToTheImportRules(t *testing.T) {
	err := filepath.WalkDir(".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case name == "tools" || name == "tests" || entry.IsDir() && name != "." && entry.Name()[0] == '.':
			return fs.SkipDir
		case !strings.HasSuffix(name, ".go") || strings.HasSuffix(name, "_test.go"):
			return nil
		}
		file, err := parser.ParseFile(token.NewFileSet(), name, nil, parser.ImportsOnly)
		if err != nil {
			return err
		}
		from := strings.TrimPrefix(filepath.ToSlash(filepath.Dir(name)), "internal/")
		for _, spec := range file.Imports {
			imported, _ := strconv.Unquote(spec.Path.Value)
			rest, own := strings.CutPrefix(imported, module)
			if own && !allowed(from, strings.TrimPrefix(path.Clean("."+rest), "internal/")) {
				t.Errorf("%s may not import %s", name, imported)
			}
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
}
