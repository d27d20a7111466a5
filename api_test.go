package idem

import (
	"bytes"
	"encoding/json"
	"fmt"
	"go/ast"
	"go/doc"
	goparser "go/parser"
	"go/token"
	"path"
	"path/filepath"
	"reflect"
	"strconv"
	"strings"
	"testing"

	"github.com/idem-llm/idem/internal/assemble"
	"github.com/idem-llm/idem/internal/engine"
	"github.com/idem-llm/idem/internal/text/chat"
	"github.com/idem-llm/idem/internal/text/sample"
)

// leaks lists what go doc would show of internal packages, or without a comment, in a package's files.
func leaks(t *testing.T, sources map[string]any) (found []string) {
	t.Helper()
	set, internal := token.NewFileSet(), map[string]bool{}
	var files []*ast.File
	for name, source := range sources {
		file, err := goparser.ParseFile(set, name, source, goparser.ParseComments)
		if err != nil {
			t.Fatal(err)
		}
		for _, spec := range file.Imports {
			imported, _ := strconv.Unquote(spec.Path.Value)
			name := path.Base(imported)
			if spec.Name != nil {
				name = spec.Name.Name
			}
			internal[name] = internal[name] || strings.Contains(imported, "/internal/")
		}
		files = append(files, file)
	}
	pkg, err := doc.NewFromFiles(set, files, modulePath) // which drops bodies and all that is not exported
	if err != nil {
		t.Fatal(err)
	}
	check := func(name, comment string, decl ast.Node) {
		if comment == "" {
			found = append(found, name+" has no comment")
		}
		ast.Inspect(decl, func(node ast.Node) bool {
			if s, ok := node.(*ast.SelectorExpr); ok && internal[fmt.Sprint(s.X)] {
				found = append(found, fmt.Sprintf("%s shows %s.%s", name, s.X, s.Sel))
			}
			return true
		})
	}
	funcs, values := pkg.Funcs, append(pkg.Consts, pkg.Vars...)
	for _, typ := range pkg.Types {
		check(typ.Name, typ.Doc, typ.Decl)
		funcs, values = append(append(funcs, typ.Funcs...), typ.Methods...), append(append(values, typ.Consts...), typ.Vars...)
	}
	for _, f := range funcs {
		check(f.Name, f.Doc, f.Decl)
	}
	for _, v := range values {
		check(v.Names[0], v.Doc+v.Decl.Specs[0].(*ast.ValueSpec).Doc.Text(), v.Decl)
	}
	return found
}

func TestNoInternalTypeShowsThrough(t *testing.T) {
	planted := `package p; import "m/internal/x"; type A = x.A; type B struct{ F x.B; g x.C }; func (B) M() x.D { return x.E }`
	if found := strings.Join(leaks(t, map[string]any{"p.go": planted}), ", "); strings.Count(found, "shows") != 3 || strings.Count(found, "no comment") != 3 {
		t.Errorf("of three planted leaks, it finds: %s", found)
	}
	for _, dir := range []string{".", "server", "gpu"} {
		names, _ := filepath.Glob(filepath.Join(dir, "*.go"))
		sources := map[string]any{}
		for _, name := range names {
			if !strings.HasSuffix(name, "_test.go") {
				sources[name] = nil
			}
		}
		for _, leak := range leaks(t, sources) {
			t.Errorf("%s: %s", dir, leak)
		}
	}
}

// fill gives every field below v a value of its own.
func fill(v reflect.Value, n *int) {
	*n++
	switch {
	case !v.CanSet():
	case v.Type() == reflect.TypeFor[JSON]():
		j, _ := NewJSON(*n)
		v.Set(reflect.ValueOf(j))
	case v.Kind() == reflect.Struct:
		for i := range v.NumField() {
			fill(v.Field(i), n)
		}
	case v.Kind() == reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		fill(v.Index(0), n)
	case v.Kind() == reflect.String:
		v.SetString(strconv.Itoa(*n))
	case v.Kind() == reflect.Bool:
		v.SetBool(true)
	case v.CanInt():
		v.SetInt(int64(*n))
	case v.CanUint():
		v.SetUint(uint64(*n))
	}
}

// carries checks that each field of the public type P has the value of its namesake on the other side.
func carries[P, From, To any](t *testing.T, convert func(From) To) {
	t.Helper()
	var from From
	fill(reflect.ValueOf(&from).Elem(), new(0))
	var sides [2]P
	for i, side := range []any{from, convert(from)} {
		text, err := json.Marshal(side)
		if err == nil {
			err = json.Unmarshal(bytes.ReplaceAll(text, []byte(`"Regex"`), []byte(`"Pattern"`)), &sides[i])
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	if !reflect.DeepEqual(sides[0], sides[1]) {
		t.Errorf("%+v became\n%+v", sides[0], sides[1])
	}
}

func TestConversionsLoseNothing(t *testing.T) {
	carries[Conversation](t, func(c Conversation) *chat.Request {
		return c.request()
	})
	carries[Delta](t, publicDelta)
	carries[Stats](t, publicStats)
	carries[CacheSpan](t, publicSpan)
	public := fmt.Sprint(System, Developer, User, Assistant, ToolResult, ChoiceAuto, ChoiceNone, ChoiceRequired, ChoiceNamed,
		ThinkingDefault, ThinkingOn, ThinkingOff, ResponseText, ResponseJSONObject, ResponseJSONSchema, ResponseRegex, ResponseChoice,
		ReasoningDelta, TextDelta, CallStart, CallDelta, CallEnd, FinishStop, FinishLength, FinishToolCalls, MaxTopLogprobs, ErrBusy, ErrClosed,
		DraftAuto, DraftNone, DraftNgram, DraftMTP, DeviceAuto, DeviceCPU)
	internal := fmt.Sprint(chat.System, chat.Developer, chat.User, chat.Assistant, chat.ToolResult, chat.ChoiceAuto, chat.ChoiceNone, chat.ChoiceRequired, chat.ChoiceNamed,
		chat.ThinkingDefault, chat.ThinkingOn, chat.ThinkingOff, chat.ResponseText, chat.ResponseJSONObject, chat.ResponseJSONSchema, chat.ResponseRegex, chat.ResponseChoice,
		chat.ReasoningDelta, chat.TextDelta, chat.CallStart, chat.CallDelta, chat.CallEnd, chat.FinishStop, chat.FinishLength, chat.FinishToolCalls,
		sample.MaxLogprobs, engine.ErrBusy, engine.ErrClosed,
		assemble.DraftAuto, assemble.DraftNone, assemble.DraftNgram, assemble.DraftMTP, assemble.DeviceAuto, assemble.DeviceCPU)
	if public != internal {
		t.Errorf("the constants are\n%s, but below they are\n%s", public, internal)
	}
}
