package ryzen

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/backend/cpu"
	"github.com/idem-llm/idem/internal/base/quant"
	"github.com/idem-llm/idem/internal/files/gguf"
	"github.com/idem-llm/idem/internal/files/safetensors"
	"github.com/idem-llm/idem/internal/model"
	"github.com/idem-llm/idem/internal/model/modeltest"
	"github.com/idem-llm/idem/internal/model/ryzen/packtest"
	"github.com/idem-llm/idem/internal/text/tokenizer"
)

var (
	realModel = flag.String("model", "", "a Hugging Face folder of a small model, for TestARealModel")
	realPack  = flag.String("pack", "", "where TestARealModel leaves its pack")
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// tiny has queries that are wider than the model, and a vocabulary that ends inside a tile.
func tiny(modelType string, tied bool) packtest.Model {
	return packtest.Shape{
		Type: modelType, Width: 128, Heads: 4, KVHeads: 1, HeadDim: 64, Hidden: 384, Layers: 4, Vocab: 323, Tied: tied,
	}.Random(modeltest.Qwen3.Folder())
}

func examine(t *testing.T, dir string, opts Options) *Pack {
	t.Helper()
	p := must(Open(t.Context(), dir, opts))
	t.Cleanup(func() { must(0, p.Close()) })
	return p
}

func (p *Pack) report() string {
	return fmt.Sprint(p.Findings, p.Warnings, p.Err())
}

func imported(t *testing.T, dir string, opts Options) (*Pack, string) {
	t.Helper()
	p, path := examine(t, dir, opts), filepath.Join(t.TempDir(), "model.gguf")
	if err := p.Write(t.Context(), path, nil); err != nil {
		t.Fatal(err, "\n", p.report())
	}
	return p, path
}

func openGGUF(t *testing.T, path string) *gguf.File {
	file := must(gguf.Open(path))
	t.Cleanup(func() { must(0, file.Close()) })
	return file
}

func decoded(file *gguf.File, name string) []float32 {
	t := must(file.Tensor(name))
	values := make([]float32, len(t.Data)/t.Type.BlockBytes()*t.Type.BlockSize())
	quant.Decode(t.Type, values, t.Data)
	return values
}

// converted saves floats as a Hugging Face folder of the pack's model, and converts that.
func converted(t *testing.T, p *packtest.Pack, family string, tensors map[string]packtest.Tensor) *gguf.File {
	header, data := map[string]any{}, []byte(nil)
	for name, rows := range tensors {
		start := len(data)
		data = must(binary.Append(data, binary.LittleEndian, slices.Concat(rows...)))
		header[name] = map[string]any{"dtype": "F32", "shape": []int{len(rows), len(rows[0])}, "data_offsets": []int{start, len(data)}}
	}
	text, config, files, dir := must(json.Marshal(header)), maps.Clone(p.Config), maps.Clone(p.Files), t.TempDir()
	config["model_type"], config["tie_word_embeddings"] = family, false
	files["config.json"] = must(json.Marshal(config))
	files["model.safetensors"] = slices.Concat(binary.LittleEndian.AppendUint64(nil, uint64(len(text))), text, data)
	for name, content := range files {
		if content != nil {
			must(0, os.WriteFile(filepath.Join(dir, name), content, 0o600))
		}
	}
	m, path := must(model.Open(dir, model.Options{})), filepath.Join(dir, "model.gguf")
	must(0, errors.Join(m.Convert(t.Context(), path, nil), m.Close()))
	return openGGUF(t, path)
}

// meant returns all tensors of a pack, with each weight of a matrix made by a function.
func meant(p *packtest.Pack, weight func(g packtest.Group, steps int) float32) map[string]packtest.Tensor {
	tensors := maps.Clone(p.Floats)
	for name, rows := range p.Matrices {
		for _, row := range rows {
			var values []float32
			for _, g := range row.Groups {
				for _, code := range g.Codes {
					values = append(values, weight(g, int(code)-int(g.Zero)))
				}
			}
			tensors[name] = append(tensors[name], values)
		}
	}
	return tensors
}

// direct writes what a pack means as a GGUF without the importer. The converter puts the integers and
// the scales in GGUF's order, and they are then joined as Q8_0.
func direct(t *testing.T, p *packtest.Pack, family string) string {
	steps := converted(t, p, family, meant(p, func(_ packtest.Group, steps int) float32 { return float32(steps) }))
	scales := converted(t, p, family, meant(p, func(g packtest.Group, _ int) float32 { return g.Scale }))
	metadata := new(gguf.Metadata)
	for _, key := range steps.Keys() {
		metadata.Set(key, steps.Value(key))
	}
	var specs []gguf.TensorSpec
	for _, name := range steps.Names() {
		tensor := must(steps.Tensor(name))
		if len(tensor.Shape) == 2 && name != "token_embd.weight" {
			tensor.Type, tensor.Data = quant.Q8_0, nil
			scale := decoded(scales, name)
			for i, step := range decoded(steps, name) {
				if i%32 == 0 {
					tensor.Data = binary.LittleEndian.AppendUint16(tensor.Data, quant.Float32ToF16(scale[i]))
				}
				tensor.Data = append(tensor.Data, byte(int8(step)))
			}
		}
		specs = append(specs, gguf.TensorSpec{Name: name, Type: tensor.Type, Shape: tensor.Shape, Data: func(w io.Writer) error {
			_, err := w.Write(tensor.Data)
			return err
		}})
	}
	path := filepath.Join(t.TempDir(), "direct.gguf")
	must(0, gguf.Write(path, metadata, specs))
	return path
}

func logits(path string) []float32 {
	m := must(model.Open(path, model.Options{}))
	defer m.Close()
	program := must(must(cpu.New(cpu.Options{Threads: 1})).Compile(m.Plan, backend.Limits{Rows: 8, Logits: 1, Context: 8, Pages: 1, Slots: 1}))
	defer program.Close()
	var out backend.Outputs
	must(0, program.Run(&backend.Batch{Runs: []backend.Run{{Tokens: []int32{5, 300, 17, 42}, Pages: []int{0}, Logits: 1}}}, &out))
	return slices.Clone(out.Logits[0])
}

func expectSameModel(t *testing.T, gotPath, wantPath string) {
	t.Helper()
	got, want := openGGUF(t, gotPath), openGGUF(t, wantPath)
	if !slices.Equal(got.Names(), want.Names()) {
		t.Fatalf("tensors %v, want %v", got.Names(), want.Names())
	}
	for _, name := range want.Names() {
		if !slices.Equal(decoded(got, name), decoded(want, name)) {
			t.Errorf("tensor %s differs", name)
		}
	}
	for _, key := range want.Keys() {
		if key != "general.file_type" && !reflect.DeepEqual(got.Value(key), want.Value(key)) {
			t.Errorf("%s is %.80v, want %.80v", key, got.Value(key), want.Value(key))
		}
	}
	if !slices.Equal(logits(gotPath), logits(wantPath)) {
		t.Error("the logits differ")
	}
}

func TestEveryVarietyImportsWithoutLoss(t *testing.T) {
	type format = packtest.Format
	scaled := tiny("llama", true)
	scaled.Config["rope_scaling"] = map[string]any{
		"rope_type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4, "original_max_position_embeddings": 64,
	}
	qwen3 := tiny("qwen3", true)
	for name, c := range map[string]struct {
		model        packtest.Model
		format       format
		layers, head quant.Type
	}{
		"1.8 with biases":           {tiny("qwen2", true), format{}, quant.Q5_0, quant.Q5_0},
		"1.9 with a finer head":     {tiny("qwen2", false), format{V19: true, HeadGroup: 32}, quant.Q5_0, quant.Q4_0},
		"1.8 Llama with scaling":    {scaled, format{GraphHead: true}, quant.Q5_0, quant.Q5_0},
		"1.9 Mistral in 32s":        {tiny("mistral", false), format{V19: true, Group: 32}, quant.Q4_0, quant.Q4_0},
		"1.8 of four headers":       {qwen3, format{Group: 32, HeadGroup: 128}, quant.Q4_0, quant.Q5_0},
		"1.9, the head in a graph":  {qwen3, format{V19: true, GraphHead: true, NoTailHead: true}, quant.Q5_0, quant.Q5_0},
		"1.9, the marker between":   {qwen3, format{V19: true, GainsAfterMarker: 1, HeadGroup: 32, GraphHead: true}, quant.Q5_0, quant.Q4_0},
		"1.9, the marker before it": {qwen3, format{V19: true, GainsAfterMarker: 2}, quant.Q5_0, quant.Q5_0},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			pack := packtest.New(t, c.model, c.format)
			_, declared := imported(t, pack.Save(t, t.TempDir()), Options{})
			expectSameModel(t, declared, direct(t, pack, architectures[pack.Config["model_type"].(string)]))
			file := openGGUF(t, declared)
			expect(t, "types", [2]quant.Type{must(file.Tensor("blk.3.ffn_up.weight")).Type, must(file.Tensor("output.weight")).Type}, [2]quant.Type{c.layers, c.head})

			pack.Declared = nil
			_, undeclared := imported(t, pack.Save(t, t.TempDir()), Options{})
			expectSameFile(t, undeclared, declared)
		})
	}
}

func expectSameFile(t *testing.T, got, want string) {
	t.Helper()
	if !bytes.Equal(must(os.ReadFile(got)), must(os.ReadFile(want))) {
		t.Error("the files differ")
	}
}

func TestSettingsMayLieElsewhere(t *testing.T) {
	m := tiny("qwen3", true)
	_, want := imported(t, packtest.New(t, m, packtest.Format{}).Save(t, t.TempDir()), Options{})
	for name, move := range map[string]func(*packtest.Pack, *Options){
		"under text_config": func(p *packtest.Pack, _ *Options) { p.Config = map[string]any{"text_config": p.Config} },
		"in rope_parameters": func(p *packtest.Pack, _ *Options) {
			p.Config["rope_parameters"], p.Config["rope_theta"] = map[string]any{"rope_theta": 1e4}, nil
		},
		"in the runtime's config": func(p *packtest.Pack, _ *Options) {
			for key := range fallbacks {
				p.Config[key] = nil
			}
		},
		"in the user's files": func(p *packtest.Pack, o *Options) {
			o.Config, o.Tokenizer = filepath.Join(t.TempDir(), "base.json"), m.Tokenizer
			must(0, os.WriteFile(o.Config, must(json.Marshal(p.Config)), 0o600))
			p.Config, p.Files = map[string]any{}, nil
		},
		"saved on Windows": func(p *packtest.Pack, _ *Options) {
			p.Files["config.json"] = must(json.MarshalIndent(p.Config, "", " "))
			for name, text := range p.Files {
				if text != nil {
					p.Files[name] = append([]byte("\ufeff"), bytes.ReplaceAll(text, []byte("\n"), []byte("\r\n"))...)
				}
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			pack, opts := packtest.New(t, m, packtest.Format{}), Options{}
			move(pack, &opts)
			_, got := imported(t, pack.Save(t, filepath.Join(t.TempDir(), "a pack [1]")), opts)
			expectSameFile(t, got, want)
		})
	}
}

func TestWhatIsOnlyWarnedOf(t *testing.T) {
	const firstCodes, firstScale = 2 * 2176, 3*2176 - 64
	for says, change := range map[string]func(*packtest.Pack){
		"is unconfirmed":              func(*packtest.Pack) {},
		"nothing checks the values":   func(p *packtest.Pack) { p.Config["tie_word_embeddings"] = false },
		"in 1 blocks, the 64 bytes":   func(p *packtest.Pack) { p.Section("2.spacer").Data[0] = 2 },
		"1 groups have a scale":       func(p *packtest.Pack) { copy(p.Section("0.v").Data[firstScale:], "\x81\x34") },
		"no chat template":            func(p *packtest.Pack) { p.Files["chat_template.jinja"], p.Files["tokenizer_config.json"] = nil, nil },
		"sliding window of 100":       func(p *packtest.Pack) { p.Config["model_type"], p.Config["sliding_window"] = "phi3", 100 },
		"but the pack's are all zero": func(p *packtest.Pack) { p.Config["model_type"] = "qwen2" },
		"codes of blk.1.attn_v": func(p *packtest.Pack) {
			for cell := range slices.Chunk(p.Section("1.v").Data[firstCodes:], 2176) {
				clear(cell[:2048])
			}
		},
	} {
		pack := packtest.New(t, tiny("llama", true), packtest.Format{})
		change(pack)
		p, path := imported(t, pack.Save(t, t.TempDir()), Options{})
		if logits(path); !strings.Contains(strings.Join(p.Warnings, "\n"), says) {
			t.Errorf("no warning says %q: %q", says, p.Warnings)
		}
	}
}

func TestWeightsThatImitateAnchorsDoNoHarm(t *testing.T) {
	for says, planted := range map[string][]int{
		"2 headers to a block": {1}, "abstains: no distance wins": {3, 4, 4, 4, 6}, "7 headers to a block": {1, 4, 6, 9},
	} {
		m := packtest.Shape{Type: "llama", Width: 128, Heads: 2, KVHeads: 1, HeadDim: 64, Hidden: 128, Layers: 10, Vocab: 323}.Random(modeltest.Qwen3.Folder())
		pack := packtest.New(t, m, packtest.Format{})
		for i, layer := range planted {
			copy(pack.Section(fmt.Sprint(layer, ".down")).Data[5000+100*i:], header(1e-6))
		}
		if p, _ := imported(t, pack.Save(t, t.TempDir()), Options{}); !strings.Contains(p.report(), says) {
			t.Errorf("with %v planted, the report lacks %q: %s", planted, says, p.report())
		}
	}
}

func TestASearchCrossesSeams(t *testing.T) {
	dir, data := t.TempDir(), bytes.Repeat([]byte{1}, 3*pieceBytes)
	want := []int{0, pieceBytes - 5, 2 * pieceBytes, 3*pieceBytes - 12}
	for _, at := range want {
		copy(data[at:], header(1e-6)[:12])
	}
	must(0, os.WriteFile(filepath.Join(dir, "file"), data, 0o600))
	file := must(folder(dir).open("file"))
	defer file.file.Close()
	if got := holdVote(file).hits; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestAStoppedImportLeavesNothing(t *testing.T) {
	dir := packtest.New(t, tiny("llama", true), packtest.Format{}).Save(t, t.TempDir())
	p, out := examine(t, dir, Options{}), t.TempDir()
	path := filepath.Join(out, "model.gguf")
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	err := p.Write(ctx, path, func(done, total int64) {
		// A kill at this moment would leave these.
		for _, entry := range must(os.ReadDir(out)) {
			if _, err := model.Open(filepath.Join(out, entry.Name()), model.Options{}); err == nil || entry.Name() == "model.gguf" {
				t.Errorf("%s could be taken for whole after %d bytes", entry.Name(), done)
			}
		}
		if done > total/2 {
			cancel()
		}
	})
	expect(t, "cancelled", errors.Is(err, context.Canceled), true)

	must(0, os.Truncate(filepath.Join(dir, packtest.Name18), 100_000))
	if err := p.Write(t.Context(), path, nil); err == nil || !strings.Contains(err.Error(), "changed while in use") {
		t.Errorf("a pack that shrank meanwhile: got %v", err)
	}
	expect(t, "files left", len(must(os.ReadDir(out))), 0)
}

// The recordings are of Hugging Face tokenizers, in the manner of Llama 2, Mistral and Phi-3.
func TestSentencePieceSurvivesTheImport(t *testing.T) {
	for _, name := range []string{"sentencepiece", "metaspace", "rstrip"} {
		var recording struct {
			Tokenizer json.RawMessage
			Cases     []struct {
				Text    string
				Special []int32
			}
		}
		must(0, json.Unmarshal(must(os.ReadFile("../../text/tokenizer/testdata/"+name+".json")), &recording))
		shape := packtest.Shape{Type: "mistral", Width: 64, Heads: 1, KVHeads: 1, HeadDim: 64, Hidden: 64, Layers: 1, Vocab: 640}
		pack := packtest.New(t, shape.Random(t.TempDir()), packtest.Format{Group: 32})
		pack.Files["tokenizer.json"] = recording.Tokenizer
		_, path := imported(t, pack.Save(t, t.TempDir()), Options{})
		m := must(model.Open(path, model.Options{}))
		for _, c := range recording.Cases {
			if got := m.Tokenizer.Encode(c.Text, tokenizer.Options{Special: true}); !slices.Equal(got, c.Special) {
				t.Errorf("%s: %+q gives %v, want %v", name, c.Text, got, c.Special)
			}
		}
		expect(t, "has cases", len(recording.Cases) > 50, true)
		must(0, m.Close())
	}
}

func TestARealModel(t *testing.T) {
	if *realModel == "" || *realPack == "" {
		t.Skip("it needs -model and -pack")
	}
	m := packtest.Model{Tokenizer: *realModel, Tensors: map[string]packtest.Tensor{}}
	must(0, json.Unmarshal(must(os.ReadFile(filepath.Join(*realModel, "config.json"))), &m.Config))
	source := must(safetensors.Open(*realModel))
	defer source.Close()
	for _, name := range source.Names() {
		tensor := must(source.Tensor(name))
		values := make([]float32, len(tensor.Data)/tensor.Type.BlockBytes())
		quant.Decode(tensor.Type, values, tensor.Data)
		m.Tensors[name] = slices.Collect(slices.Chunk(values, tensor.Shape[len(tensor.Shape)-1]))
	}
	p, path := imported(t, packtest.New(t, m, packtest.Format{V19: true, Group: 32}).Save(t, *realPack), Options{})
	t.Log(p.report())
	got, want := logits(path), logits(*realModel)
	if best := slices.Index(want, slices.Max(want)); got[best] < slices.Max(got)-2 {
		t.Errorf("the model's likeliest token has the logit %v in the import, whose best is %v", got[best], slices.Max(got))
	}
}

func TestAnImportReplacesNoFileOfItsPack(t *testing.T) {
	dir := packtest.New(t, tiny("llama", true), packtest.Format{}).Save(t, t.TempDir())
	p := examine(t, dir, Options{})
	for _, entry := range must(os.ReadDir(dir)) {
		if err := p.Write(t.Context(), filepath.Join(dir, entry.Name()), nil); entry.Type().IsRegular() && !strings.Contains(fmt.Sprint(err), "would be lost") {
			t.Errorf("%s: got %v", entry.Name(), err)
		}
	}
	for range 2 {
		must(0, p.Write(t.Context(), filepath.Join(dir, "model.gguf"), nil))
	}
}

func TestAPackThatIsWrittenAfterItWasExaminedIsNotImported(t *testing.T) {
	dir := packtest.New(t, tiny("llama", true), packtest.Format{}).Save(t, t.TempDir())
	p := examine(t, dir, Options{})
	for _, b := range p.blobs {
		must(0, os.Chtimes(b.file.Name(), time.Time{}, time.Now().Add(time.Second)))
	}
	if err := p.Write(t.Context(), filepath.Join(t.TempDir(), "model.gguf"), nil); !strings.Contains(fmt.Sprint(err), "changed while in use") {
		t.Errorf("got %v", err)
	}
}
