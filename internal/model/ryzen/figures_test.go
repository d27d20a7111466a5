package ryzen

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/idem-llm/idem/internal/base/quant"
)

// The figures in this file were measured on real packs by the 1bit-MONSTER/engine project. They are the
// only evidence for the layout that does not come from our own writer.

var (
	qwen05  = geometry{896, 14, 2, 64, 4864, 24, 151936}
	qwen15  = geometry{1536, 12, 2, 128, 8960, 28, 151936}
	qwen7   = geometry{3584, 28, 4, 128, 18944, 28, 152064}
	qwen317 = geometry{2048, 16, 8, 128, 6144, 28, 151936}
	smol    = geometry{576, 9, 3, 64, 1536, 30, 49152}
)

// versions returns a geometry's layouts in 1.8 and in 1.9.
func versions(g geometry, group int, gains bool) (v18, v19 layout) {
	return newLayout(g, variant{group, gains, false, 0}), newLayout(g, variant{group, gains, true, 2})
}

func headBytes(g geometry, group int) int { return plainTiling(group).matrixBytes(g.vocab, g.width) }

func expect[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func TestPublishedSizes(t *testing.T) {
	for name, c := range map[string]struct {
		geometry
		group                              int
		bias, gains, noHead                bool
		stride18, stride19, size18, size19 int // 0 where nobody has published it
		twin                               [3]int
	}{
		"Qwen2.5-0.5B": {geometry: qwen05, group: 128, bias: true, stride18: 8_708_288, size18: 291_653_952, twin: [3]int{1_856, 557_056, 69_632}},
		"Qwen2.5-1.5B": {geometry: qwen15, group: 128, bias: true, stride18: 733_564_160 / 28, size18: 733_564_160 + 134_314_560,
			twin: [3]int{3_136, 1_584_128, 226_304}},
		"Qwen2.5-3B": {geometry: geometry{2048, 16, 2, 128, 11008, 36, 151936}, group: 128, bias: true, size18: 1_706_629_440,
			twin: [3]int{4_160, 2_663_424, 295_936}},
		"Qwen2.5-7B": {geometry: qwen7, group: 128, bias: true, size18: 3_830_638_912, twin: [3]int{7_232, 8_077_312, 1_009_664}},
		"Qwen3-1.7B": {geometry: qwen317, group: 128, gains: true, stride18: 27_931_456, stride19: 27_931_520, size18: 957_722_944,
			twin: [3]int{8_512, 3_551_232, 1_183_744}},
		"Qwen3-4B": {geometry: geometry{2560, 32, 8, 128, 9728, 36, 151936}, group: 128, gains: true, stride18: 55_308_096,
			size18: 2_208_061_248, twin: [3]int{9_536, 7_311_360, 1_462_272}},
		"Qwen3-8B": {geometry: geometry{4096, 32, 8, 128, 12288, 36, 151936}, group: 128, gains: true, noHead: true,
			stride19: 104_350_656, size18: 3_756_627_264, twin: [3]int{12_608, 11_489_280, 2_297_856}},
		"Llama-3.2-1B": {geometry: geometry{2048, 32, 8, 64, 8192, 16, 128256}, group: 128, size18: 686_518_336,
			twin: [3]int{8_512, 2_959_360, 591_872}},
		"Llama-3.2-3B": {geometry: geometry{3072, 24, 8, 128, 8192, 28, 128256}, group: 128, size18: 1_756_930_368,
			twin: [3]int{10_560, 6_963_200, 1_740_800}},
		"Mistral-7B": {geometry: geometry{4096, 32, 8, 128, 14336, 32, 32000}, group: 128, stride19: 117_862_720, size18: 3_843_419_200,
			twin: [3]int{12_608, 11_489_280, 2_297_856}},
		"Phi-3.5-mini": {geometry: geometry{3072, 32, 32, 96, 8192, 32, 32064}, group: 128, size18: 2_036_067_648,
			twin: [3]int{10_560, 10_444_800, 5_222_400}},
		"SmolLM2-135M": {geometry: smol, group: 32, stride19: 2_360_292, size19: 90_470_776, twin: [3]int{3_776, 307_200, 76_800}},
	} {
		t.Run(name, func(t *testing.T) {
			v18, v19 := versions(c.geometry, c.group, c.gains)
			head, tiling := headBytes(c.geometry, c.group), plainTiling(c.group)
			if c.noHead {
				head = 0
			}
			got := []int{v18.stride, v19.stride, v18.head() + head, v19.head() + head}
			for i, want := range []int{c.stride18, c.stride19, c.size18, c.size19} {
				if want != 0 {
					expect(t, [...]string{"1.8 stride", "1.9 stride", "1.8 size", "1.9 size"}[i], got[i], want)
				}
			}
			// The twins differ from the first byte of q or k that is not zero, up to v. q has moved by k's size.
			first := v19.q
			if !c.bias {
				first += tiling.leadCells() * tiling.cellBytes()
			}
			expect(t, "twin", [3]int{first, v19.v - v19.q, v18.q - v19.q}, c.twin)
			expect(t, "the shape's name", c.measuredAs(), name)
		})
	}
}

func TestPublishedOffsets(t *testing.T) {
	plain, pair := plainTiling(128), pairTiling(128)
	attentionTiles := func(l layout) int {
		return l.layers * ((l.v-min(l.q, l.k))/plain.tileBytes(l.width) + strips(l.keys()) + (l.postNorm-l.o)/plain.tileBytes(l.queries()))
	}
	v18, v19 := versions(qwen317, 128, true)
	expect(t, "Qwen3-1.7B inner headers", [3]int(v18.innerHeaders()), [3]int{4_739_136, 4_739_456, 7_107_264})
	expect(t, "Qwen3-1.7B 1.9 last header", v19.postNorm, 7_107_328)

	v18, _ = versions(qwen05, 128, false)
	expect(t, "Qwen2.5-0.5B", [...]int{plain.tileBytes(896), pair.tileBytes(896), v18.q, v18.postNorm, v18.gateUp, attentionTiles(v18)},
		[...]int{34_816, 68_608, 71_488, 1_115_968, 1_117_824, 768})
	expect(t, "its variant with gate and up apart", v18.gateUp+2*plain.matrixBytes(4864, 896)+v18.stride-v18.down, 8_786_048)

	_, v19 = versions(qwen7, 128, false)
	units := v19.layers * ((v19.spacer-v19.gateUp)/pair.tileBytes(v19.width) + (v19.stride-v19.down)/plain.tileBytes(v19.hidden))
	expect(t, "Qwen2.5-7B", [...]int{v19.marker, attentionTiles(v19), units}, [...]int{9_094_208, 3_584, 9_856})

	v18, v19 = versions(qwen15, 128, false)
	expect(t, "Qwen2.5-1.5B 1.8 blocks", v18.tail(), 733_564_160)
	expect(t, "Qwen2.5-1.5B 1.9 tail", [...]int{v19.head() - v19.tail(), strips(qwen15.vocab), plainTiling(32).tileBytes(1536),
		262_147_136 - (v19.head() - v19.tail()) - headBytes(qwen15, 32)}, [...]int{3_136, 2_374, 64_000, 110_208_000})

	_, v19 = versions(smol, 32, false)
	expect(t, "SmolLM2-135M", [...]int{v19.q, v19.k, v19.v, v19.o, v19.postNorm, v19.gateUp, v19.down, v19.head()},
		[...]int{1_216, 231_616, 308_416, 385_252, 615_652, 616_868, 1_784_292, 70_809_976})

	for want, hunyuan := range map[int]geometry{
		3_691_136: {width: 1024, heads: 16, kvHeads: 8, headDim: 128}, 5_919_360: {width: 2048, heads: 16, kvHeads: 4, headDim: 128},
	} {
		unmarked, _ := versions(hunyuan, 128, true)
		expect(t, "Hunyuan", unmarked.postNorm-normBytes(hunyuan.width), want)
	}
	expect(t, "cells", [...]int{plain.cellBytes(), pair.cellBytes(), plainTiling(32).cellBytes(), pairTiling(32).cellBytes()}, [...]int{2176, 4288, 640, 1216})
	expect(t, "epsilons", string(header(1e-6)[:2])+string(header(1e-5)[:2]), "\x86\x35\x28\x37")
}

// loadTile reads the first strip of a matrix whose tile is given.
func loadTile(t *testing.T, tiling tiling, tile []byte, cols, slot int) *strip {
	dir := t.TempDir()
	must(0, os.WriteFile(filepath.Join(dir, "tile"), tile, 0o600))
	file := must(folder(dir).open("tile"))
	defer file.file.Close()
	s := (&matrix{rows: tileRows, cols: cols, group: tiling.group, source: tiles{tiling, file, 0, slot}}).newStrip()
	must(0, s.read(0))
	must(0, file.err)
	return s
}

func TestPublishedWeight(t *testing.T) {
	tile := make([]byte, plainTiling(128).tileBytes(384))
	tile[15_410], tile[17_282] = 0xb0, 0x50
	binary.LittleEndian.PutUint16(tile[17_354:], quant.Float32ToBF16(0.25))
	s := loadTile(t, plainTiling(128), tile, 384, 0)
	expect(t, "place of the code", slices.Index(s.codes, 0xb), 37*384+300)
	expect(t, "place of the zero point", slices.Index(s.zeros, 5), 37*3+2)
	expect(t, "place of the scale", slices.Index(s.scales, 0.25), 37*3+2)
}

func TestPublicSamples(t *testing.T) {
	var attention, unit struct {
		Source     struct{ Offset int }
		K          int
		TileBytes  int `json:"tile_bytes"`
		GroupBytes int `json:"group_bytes"`
		CellBytes  int `json:"subvolume_bytes"`
		Split      struct{ Gate, Up string }
	}
	for name, into := range map[string]any{"oga_attn_tile.json": &attention, "oga_mlp_gu.json": &unit} {
		data, err := os.ReadFile(filepath.Join("../../../../shared/data/ryzen-ai", name))
		if err != nil {
			t.Skipf("the samples of a real pack are absent: %v", err)
		}
		must(0, json.Unmarshal(data, into))
	}
	l, _ := versions(qwen05, 128, false)
	plain, pair := plainTiling(128), pairTiling(128)
	expect(t, "q tile", [2]int{l.q, plain.tileBytes(attention.K)}, [2]int{attention.Source.Offset, attention.TileBytes})
	expect(t, "gate/up unit", [3]int{l.gateUp, pair.tileBytes(unit.K), pair.cellBytes()}, [3]int{unit.Source.Offset, unit.GroupBytes, unit.CellBytes})

	// Each row of a unit gets its number as its scale.
	tile := make([]byte, unit.GroupBytes)
	for row := range 128 {
		binary.LittleEndian.PutUint16(tile[(3+row/64)*unit.CellBytes-128+row%64*2:], quant.Float32ToBF16(float32(row)))
	}
	for slot, want := range map[int]string{0: unit.Split.Gate, halfRows: unit.Split.Up} {
		s := loadTile(t, pair, tile, unit.K, slot)
		at := func(row int) float32 { return s.scales[row*s.groups()] }
		expect(t, "split", fmt.Sprintf("rows %v..%v and %v..%v", at(0), at(31), at(32), at(63)), want)
	}
}
