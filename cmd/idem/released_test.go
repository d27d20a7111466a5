package main

import (
	"flag"
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

const (
	module       = "github.com/idem-llm/idem"
	releasedFile = "testdata/released.txt"
)

var release = flag.Bool("release", false, "add new names and flags to "+releasedFile)

// surface has a line for each thing that other programs can depend on.
type surface map[string]bool

func (s surface) add(format string, args ...any) (isNew bool) {
	line := fmt.Sprintf(format, args...)
	isNew, s[line] = !s[line], true
	return isNew
}

func (s surface) addCommand(cmd *cobra.Command) {
	s.add("command %s", cmd.CommandPath())
	cmd.LocalFlags().VisitAll(func(f *pflag.Flag) {
		s.add("command %s --%s %s", cmd.CommandPath(), f.Name, f.Value.Type())
		if f.Shorthand != "" {
			s.add("command %s -%s", cmd.CommandPath(), f.Shorthand)
		}
	})
	for _, sub := range cmd.Commands() {
		s.addCommand(sub)
	}
}

func (s surface) addPackage(pkg *types.Package) {
	for _, name := range pkg.Scope().Names() {
		if object := pkg.Scope().Lookup(name); object.Exported() {
			kind, _, _ := strings.Cut(object.String(), " ")
			s.add("%s %s.%s %s", kind, pkg.Name(), name, s.spell(object.Type()))
		}
	}
}

// spell names a type, and adds what a program reaches through it. That includes the fields and methods of
// internal types, which a change far from the public packages could otherwise break.
func (s surface) spell(t types.Type) string {
	switch t := types.Unalias(t).(type) {
	case *types.Named:
		if pkg := t.Obj().Pkg(); pkg != nil && strings.HasPrefix(pkg.Path(), module) {
			return s.addNamed(t, pkg.Name()+"."+t.Obj().Name())
		}
	case *types.Pointer:
		return "*" + s.spell(t.Elem())
	case *types.Slice:
		return "[]" + s.spell(t.Elem())
	case *types.Signature:
		return "func" + s.spellTuple(t.Params(), t.Variadic()) + s.spellTuple(t.Results(), false)
	}
	return types.TypeString(t, (*types.Package).Name)
}

func (s surface) spellTuple(tuple *types.Tuple, variadic bool) string {
	var parts []string
	for v := range tuple.Variables() {
		parts = append(parts, s.spell(v.Type()))
	}
	if variadic {
		parts[len(parts)-1] += "..."
	}
	return "(" + strings.Join(parts, ", ") + ")"
}

func (s surface) addNamed(t *types.Named, name string) string {
	fields, isStruct := t.Underlying().(*types.Struct)
	underlying := "struct"
	if !isStruct {
		underlying = s.spell(t.Underlying())
	}
	if !s.add("shape %s %s", name, underlying) {
		return name
	}
	for i := 0; isStruct && i < fields.NumFields(); i++ {
		if field := fields.Field(i); field.Exported() {
			s.add("field %s.%s %s", name, field.Name(), s.spell(field.Type()))
		}
	}
	for method := range t.Methods() {
		if method.Exported() {
			s.add("method %s.%s %s", name, method.Name(), s.spell(method.Type()))
		}
	}
	return name
}

func exportData(path string) (io.ReadCloser, error) {
	file, err := exec.Command("go", "list", "-export", "-f", "{{.Export}}", path).Output()
	if err != nil {
		return nil, err
	}
	return os.Open(strings.TrimSpace(string(file)))
}

func TestWhatWasReleasedStays(t *testing.T) {
	if _, err := exec.LookPath("go"); err != nil {
		t.Skip("it needs the go command, which a cross-compiled test lacks")
	}
	present := surface{}
	present.addCommand(newRoot())
	compiled := importer.ForCompiler(token.NewFileSet(), "gc", exportData)
	for _, path := range []string{module, module + "/server"} {
		pkg, err := compiled.Import(path)
		if err != nil {
			t.Fatal(err)
		}
		present.addPackage(pkg)
	}
	text, err := os.ReadFile(releasedFile)
	if err != nil {
		t.Fatal(err)
	}
	unlisted := maps.Clone(present)
	for line := range strings.Lines(string(text)) {
		if line = strings.TrimSpace(line); !present[line] {
			t.Errorf("programs depend on this, but it is gone or has changed: %s", line)
		}
		delete(unlisted, line)
	}
	switch {
	case t.Failed() || len(unlisted) == 0:
	case *release:
		if err := os.WriteFile(releasedFile, []byte(strings.Join(slices.Sorted(maps.Keys(present)), "\n")+"\n"), 0o644); err != nil {
			t.Fatal(err)
		}
	default:
		t.Errorf("if these are meant to stay for good, run this test with -release:\n%s", strings.Join(slices.Sorted(maps.Keys(unlisted)), "\n"))
	}
}
