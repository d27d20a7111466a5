package ryzen

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/idem-llm/idem/internal/model/modeltest"
	"github.com/idem-llm/idem/internal/model/ryzen/packtest"
)

type damage = func(*packtest.Pack)

func set(key string, value any) damage { return func(p *packtest.Pack) { p.Config[key] = value } }

func file(name, content string) damage {
	return func(p *packtest.Pack) { p.Files[name] = []byte(content) }
}

func without(name string) damage { return func(p *packtest.Pack) { p.Files[name] = nil } }

func rename(name string) damage { return func(p *packtest.Pack) { p.TokenName = name } }

func poke(section string, at int, data string) damage {
	return func(p *packtest.Pack) { copy(p.Section(section).Data[at:], data) }
}

func cut(section string) damage { return func(p *packtest.Pack) { p.Section(section).Data = nil } }

// endInside ends the Token file in the middle of a section.
func endInside(name string) damage {
	return func(p *packtest.Pack) {
		s := p.Section(name)
		s.Data = s.Data[:len(s.Data)/2]
		p.Sections = p.Sections[:1+slices.IndexFunc(p.Sections, func(s packtest.Section) bool { return s.Name == name })]
	}
}

func eachBlock(change func(p *packtest.Pack, block string)) damage {
	return func(p *packtest.Pack) {
		for layer := range 4 {
			change(p, fmt.Sprint(layer, "."))
		}
	}
}

func all(damages ...damage) damage {
	return func(p *packtest.Pack) {
		for _, d := range damages {
			d(p)
		}
	}
}

func initializer(name string, dims ...int) damage {
	return func(p *packtest.Pack) {
		p.Initializers = append(p.Initializers, packtest.Initializer{Name: name, Type: 2, Dims: dims, Data: []byte{1}})
	}
}

func undeclared(p *packtest.Pack) { p.Declared = nil }

func TestRefusals(t *testing.T) {
	const cell, firstScale = 2176, 3*2176 - 64
	llama, qwen3 := tiny("llama", true), tiny("qwen3", true)
	kinds := map[string]struct {
		packtest.Model
		packtest.Format
	}{
		"1.8": {llama, packtest.Format{}}, "1.9": {llama, packtest.Format{V19: true}}, "qwen3": {qwen3, packtest.Format{V19: true}},
		"32": {llama, packtest.Format{Group: 32}}, "graph": {llama, packtest.Format{GraphHead: true, NoTailHead: true}},
	}
	noToken, tried := without(packtest.Name18), map[Case]bool{}
	location := func(path string) damage { return func(p *packtest.Pack) { p.Initializers[0].Location = path } }
	for _, c := range []struct {
		want       Case
		kind, says string
		damage     damage
	}{
		{NoTokenFile, "graph", "only dd_metastate_Llm_Prefill_x", rename("dd_metastate_Llm_Prefill_x.fconst")},
		{NoTokenFile, "1.8", "Git LFS pointer", file(packtest.Name18, "version https://git-lfs.github.com/spec/v1\n")},
		{AmbiguousTokenFile, "1.8", packtest.Name19, file(packtest.Name19, "x")},
		{UnsupportedKind, "1.8", "another version", rename("dd_metastate_Llm_Token_MatMulNBits_2_0.fconst")},
		{UnsupportedKind, "1.8", "composite", file("embedding.onnx", "x")},
		{UnsupportedKind, "1.8", "composite", all(file("embedding/model.onnx", "x"), file("decoder/model.onnx", "x"))},
		{UnsupportedKind, "1.8", "1.8 hybrid", all(noToken, file("model.bin", "x"))},
		{UnsupportedKind, "1.8", "packed blobs", all(noToken, initializer("model.layers.0.attn.o_proj.MatMulNBits.qweight.packed", 1))},
		{UnsupportedKind, "1.8", "plain graph", all(noToken, initializer("model.layers.0.attn.o_proj.MatMulNBits.qweight", 1, 1, 1))},
		{UnsupportedKind, "1.9", "bytes apart", cut("1.spacer")},
		{UnsupportedArchitecture, "1.8", "gemma2", set("model_type", "gemma2")},
		{UnsupportedArchitecture, "1.8", "hunyuan", all(set("model_type", "hunyuan_v1_dense"), set("use_qk_norm", true))},
		{UnsupportedArchitecture, "1.8", "longrope", all(set("model_type", "phi3"), set("rope_scaling", map[string]any{"type": "longrope"}))},
		{UnsupportedArchitecture, "1.8", "0.75", set("partial_rotary_factor", 0.75)},
		{UnsupportedArchitecture, "qwen3", "per-head norms", all(set("model_type", "llama"), set("use_qk_norm", true))},
		{MissingGeometry, "1.8", "intermediate_size", without("config.json")},
		{MissingGeometry, "1.8", "rope_theta", set("rope_theta", nil)},
		{MissingGeometry, "1.8", "rms_norm_eps", set("rms_norm_eps", nil)},
		{BadGeometry, "1.8", "a multiple of 64, found 400", set("intermediate_size", 400)},
		{BadGeometry, "1.8", "1e+30", set("hidden_size", 1e30)},
		{BadGeometry, "1.8", "JSON", file("config.json", "{")},
		{BadGeometry, "1.8", "group size 128, found 320", all(set("intermediate_size", 320), func(p *packtest.Pack) { p.Declared = p.Declared[:1] })},
		{UnsupportedQuantisation, "1.8", "8 bits", func(p *packtest.Pack) { p.Declared[3].Bits = 8 }},
		{UnsupportedQuantisation, "1.8", "groups of 64", func(p *packtest.Pack) { p.Declared[0].Group = 64 }},
		{UnsupportedQuantisation, "1.8", "found 32", func(p *packtest.Pack) { p.Declared[7].Group = 32 }},
		{UnsupportedQuantisation, "graph", "2 bits", func(p *packtest.Pack) { p.HeadAttributes["bits"] = 2 }},
		{DeclaredShapeMismatch, "1.8", "[128 512], found [128 384]", set("intermediate_size", 512)},
		{DeclaredShapeMismatch, "graph", "[324 128], found [323 128]", set("vocab_size", 324)},
		{Truncated, "1.8", "at least", endInside("2.o")},
		{Truncated, "1.9", "at least", endInside("2.o")},
		{Truncated, "1.8", "at least", endInside("final norm")},
		{Truncated, "1.8", "with the head", all(endInside("head"), undeclared)},
		{Truncated, "1.8", "found 3", file(packtest.Name18, "abc")},
		{MissingAnchor, "1.8", "found 00 00", poke("2.post norm", 0, "\x00\x00")},
		{MissingAnchor, "qwen3", "61 zeros", poke("3.q norm", 63, "\x01")},
		{MissingAnchor, "1.9", "offset 0", poke("0.input norm", 0, "junk")},
		{EpsilonMismatch, "1.8", "(28 37), found 9.98e-07 (86 35)", set("rms_norm_eps", 1e-5)},
		{StrideDisagreement, "1.8", "vote", all(set("intermediate_size", 256), undeclared)},
		{StrideDisagreement, "1.9", "markers", all(set("intermediate_size", 256), undeclared)},
		{StrideDisagreement, "1.8", "vote", eachBlock(func(p *packtest.Pack, block string) {
			matrix := func(name string) []byte {
				return packtest.Tiles(p.Matrices["model.layers."+block+"mlp."+name+"_proj.weight"])
			}
			p.Section(block+"gate/up").Data, p.Section(block+"spacer").Data = matrix("gate"), matrix("up")
		})},
		{HeaderCount, "1.8", "inner headers", eachBlock(func(p *packtest.Pack, block string) { poke(block+"down", 5000, string(header(1e-6)))(p) })},
		{HeaderCount, "1.9", "inner headers", eachBlock(func(p *packtest.Pack, block string) {
			o, norm := p.Section(block+"o"), p.Section(block+"post norm")
			o.Data, norm.Data = norm.Data, o.Data
		})},
		{QKNormDisagreement, "1.8", "found 2 headers", set("model_type", "qwen3")},
		{QKNormDisagreement, "1.9", "found 2 headers", set("use_qk_norm", true)},
		{QKNormDisagreement, "qwen3", "found 4 headers", set("model_type", "llama")},
		{QKNormDisagreement, "qwen3", "only zeros", poke("1.k norm", 64, string(make([]byte, 128)))},
		{QKNormDisagreement, "qwen3", "NaN", poke("1.q norm", 70, "\xc0\x7f")},
		{VersionDisagreement, "1.9", "found 4 markers", rename(packtest.Name18)},
		{VersionDisagreement, "1.8", "found 0 markers", rename(packtest.Name19)},
		{VersionDisagreement, "qwen3", "found 3 markers", poke("2.marker", 2, "\x00")},
		{VersionDisagreement, "1.9", "found 3 markers", cut("3.marker")},
		{TileNotUnderstood, "1.8", "blk.1.attn_output", poke("1.o", 100, "\x01")},
		{TileNotUnderstood, "1.8", "a zero byte", poke("1.o", 2*cell+2048+16, "\x01")},
		{TileNotUnderstood, "32", "a zero byte", poke("0.q", 3*640, "\x01")},
		{TileNotUnderstood, "1.8", "+Inf", poke("3.down", firstScale, "\x80\x7f")},
		{TileNotUnderstood, "1.8", "a finite bias", poke("3.k", 0, "\x80\x7f")},
		{UnexpectedBias, "1.8", "blk.0.attn_output, row 33", poke("0.o", cell+2, "\x80\x3f")},
		{UnexpectedBias, "1.8", "blk.0.ffn_up, row 0", poke("0.gate/up", 64, "\x80\x3f")},
		{UnexpectedBias, "1.8", "output, row 0", poke("head", 0, "\x80\x3f")},
		{UnexpectedBias, "32", "blk.2.attn_q", poke("2.q", 0, "\x80\x3f")},
		{NoHead, "1.8", "neither", cut("head")},
		{NoHead, "graph", "neither", func(p *packtest.Pack) { p.Initializers[1].Dims = []int{0} }},
		{TailNotUnderstood, "1.8", "found 0x07", poke("padding", 999, "\x07")},
		{TailNotUnderstood, "1.8", "fits 0", all(poke("head", 100, "\x07"), undeclared)},
		{HeadMismatch, "graph", "correlation", func(p *packtest.Pack) {
			for i, pair := range p.Initializers[1].Data {
				p.Initializers[1].Data[i] = pair>>4 | pair<<4
			}
		}},
		{HeadMismatch, "1.8", "RMS ratio 0.50", func(p *packtest.Pack) {
			for i := 1; i < len(p.Initializers[0].Data); i += 2 {
				p.Initializers[0].Data[i] += 4 // doubles a half float
			}
		}},
		{NoEmbedding, "1.8", "no such file", without(packtest.GraphName)},
		{NoEmbedding, "1.8", "no such file", without(packtest.DataName)},
		{NoEmbedding, "1.8", "none that has bytes", func(p *packtest.Pack) { p.Initializers[0].Dims = nil }},
		{NoTokenizer, "1.8", "--tokenizer", without("tokenizer.json")},
		{NoTokenizer, "1.8", "HTML", file("tokenizer.json", "<html>")},
		{BadGraph, "1.8", "a field is malformed", file(packtest.GraphName, "\x3a\x7f")},
		{BadGraph, "1.8", "elements", initializer("huge", 1<<40, 1<<40)},
		{BadGraph, "1.8", "found 4", file(packtest.DataName, "data")},
		{BadGraph, "1.8", "leaves the pack", all(location("../outside"), file("../outside", strings.Repeat("x", 90_000)))},
		{BadGraph, "1.8", "leaves the pack", location(filepath.Join(t.TempDir(), "absolute"))},
		{BadGraph, "1.8", "leaves the pack", file("genai_config.json", `{"model": {"decoder": {"filename": "../model.onnx"}}}`)},
		{BadGraph, "graph", "found 2", func(p *packtest.Pack) { p.Initializers[2].Data = []byte{0, 0} }},
		{UnexpectedBias, "graph", "no bias on the head", func(p *packtest.Pack) {
			p.Initializers = append(p.Initializers, packtest.Initializer{Name: "no group index", Type: 6, Dims: []int{0}},
				packtest.Initializer{Name: "bias", Type: 1, Dims: []int{323}, Data: make([]byte, 4*323), Listed: true})
		}},
		{UnsupportedArchitecture, "1.8", `found a\n\x1b[2J`, set("partial_rotary_factor", "a\n\x1b[2J")},
		{BadGraph, "1.8", "a list of ops", file(packtest.MetaName, "[")},
	} {
		if testing.Short() && tried[c.want] {
			continue
		}
		tried[c.want] = true
		t.Run(string(c.want), func(t *testing.T) {
			t.Parallel()
			pack, out := packtest.New(t, kinds[c.kind].Model, kinds[c.kind].Format), t.TempDir()
			c.damage(pack)
			p := examine(t, pack.Save(t, filepath.Join(t.TempDir(), "pack")), Options{})
			err := p.Write(t.Context(), filepath.Join(out, "model.gguf"), nil)
			if err == nil || p.Refusals[0].Case != c.want || !strings.Contains(err.Error(), c.says) {
				t.Errorf("got %v, want it to say %q", err, c.says)
			}
			expect(t, "files left", len(must(os.ReadDir(out))), 0)
		})
	}
}

func TestLinksLeadOnlyToTheHubsBlobs(t *testing.T) {
	for target, allowed := range map[string]bool{"blobs": true, "elsewhere": false} {
		repository := filepath.Join(t.TempDir(), "snapshots", "models--a--b") // the cache may itself lie in a folder of that name
		dir := packtest.New(t, tiny("llama", true), packtest.Format{}).Save(t, filepath.Join(repository, "snapshots", "abc"))
		must(0, os.Mkdir(filepath.Join(repository, target), 0o700))
		must(0, os.Rename(filepath.Join(dir, packtest.DataName), filepath.Join(repository, target, "123")))
		modeltest.Link(t, filepath.Join("..", "..", target, "123"), filepath.Join(dir, packtest.DataName))
		if err := examine(t, dir, Options{}).Err(); (err == nil) != allowed || !allowed && !strings.Contains(err.Error(), "leaves the pack") {
			t.Errorf("a link to %s: got %v", target, err)
		}
	}
}

func TestABrokenLinkIsNotTakenForAnAbsentFile(t *testing.T) {
	pack := packtest.New(t, tiny("llama", true), packtest.Format{})
	dir := pack.Save(t, t.TempDir())
	modeltest.Link(t, "gone", filepath.Join(dir, "generation_config.json"))
	if err := examine(t, dir, Options{}).Err(); err == nil || !strings.Contains(err.Error(), "generation_config.json") {
		t.Errorf("got %v", err)
	}
}

func TestAPackMayLieAtTheRootOfADrive(t *testing.T) {
	path := filepath.Join(must(resolve(t.TempDir())), "config.json")
	must(0, os.WriteFile(path, []byte("{}"), 0o600))
	root := filepath.VolumeName(path) + string(filepath.Separator)
	if got, err := folder(root).path(strings.TrimPrefix(path, root)); got != path {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestHint(t *testing.T) {
	dir := packtest.New(t, tiny("llama", true), packtest.Format{}).Save(t, filepath.Join(t.TempDir(), "a pack"))
	if err := Hint(dir); err == nil || !strings.Contains(err.Error(), `idem import "`+dir+`" -o`) {
		t.Errorf("got %v", err)
	}
	exported := modeltest.Qwen3.Copy(t)
	must(0, os.WriteFile(filepath.Join(exported, "model.onnx"), bytes.Repeat([]byte{1}, 9), 0o600))
	for _, other := range []string{exported, modeltest.Qwen3.GGUF(), "owner/repo", ""} {
		expect(t, other, Hint(other), nil)
	}
}
