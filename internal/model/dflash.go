package model

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/files/gguf"
	"github.com/idem-llm/idem/internal/files/safetensors"
	"github.com/idem-llm/idem/internal/model/nn"
)

// dflashFamily gives a drafter's files the conventions of Qwen3's. It is no model by itself.
var dflashFamily = family{name: "DFlash", folder: folderTraits{headDim: 128}, gguf: ggufTraits{architecture: "dflash"}}

var (
	errNotDFlash = errors.New("not a DFlash drafter")
	errDrafter   = errors.New("this is a drafter, which runs only beside the model that it was trained for")
)

// dflashCheckpoint is a drafter's files, read against the model that it is to serve.
type dflashCheckpoint struct {
	checkpoint
	target         nn.Decoder
	targetHasSlots bool
	network        nn.DFlash
	block          Block
	blockSize      int
}

// openDFlash leaves a path that it cannot recognise to Open, which has the words for what is wrong with it.
func (m *Model) openDFlash(path string) (*Drafter, error) {
	began := time.Now()
	c := &dflashCheckpoint{checkpoint: checkpoint{path: path}, target: m.loader.config.decoder}
	c.config.family, c.targetHasSlots = &dflashFamily, slices.Contains(m.loader.config.full, false)
	open := c.openGGUF
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		open = c.openFolder
	}
	var d *Drafter
	err := open()
	if err == nil {
		if d, err = c.join(m); err != nil {
			err = withPath(path, err)
		}
	}
	if err != nil {
		if c.source != nil {
			_ = c.source.Close() // the first error is the one to tell
		}
		return nil, err
	}
	d.files = c.settledFiles(began)
	return d, nil
}

// describesDrafter reports whether a config.json is that of DFlash or one of its relatives.
func describesDrafter(top fields) bool {
	names := fmt.Sprint(top.find("architectures"))
	return top.has(speculatorsType) || top.has("dflash_config") ||
		slices.ContainsFunc([]string{"DFlash", "DSpark", "DSpine"}, func(kind string) bool { return strings.Contains(names, kind) })
}

func (c *dflashCheckpoint) openFolder() error {
	r := folderReader{dir: c.path, err: new(error)}
	top := r.fields("config.json", r.required("config.json"))
	if *r.err != nil || !describesDrafter(top) {
		return errNotDFlash
	}
	if c.readFolderConfig(top); *r.err != nil {
		return *r.err
	}
	source, err := safetensors.Open(c.path)
	if err != nil {
		return err
	}
	c.source, c.format = source, dflashFolder{folderFormat{config: &c.config, file: source, tile: usualTile}, top.has(speculatorsType)}
	return nil
}

func (c *dflashCheckpoint) openGGUF() error {
	file, err := gguf.Open(c.path)
	if err != nil {
		return errNotDFlash
	}
	c.source, c.format = file, ggufFormat{&c.config, file}
	top := ggufFields(c.path, file)
	if top.find(ggufArchitecture) != dflashFamily.gguf.architecture {
		return errNotDFlash
	}
	if c.readGGUFConfig(top); *top.err != nil {
		return *top.err
	}
	if err := c.config.readGGUFDivisors(file); err != nil {
		return withPath(c.path, err)
	}
	for i := range c.network.Attention {
		c.network.Attention[i].Rope.Divisors = c.config.attention.Rope.Divisors
	}
	return nil
}

func (c *dflashCheckpoint) join(m *Model) (d *Drafter, err error) {
	if slices.Contains(c.source.Names(), "d2t") {
		return nil, errors.New("tensor d2t gives the drafter a smaller vocabulary, which is not supported")
	}
	l := c.fresh(m.loader.recipe)
	c.network.Weights, c.network.Eps, c.network.MLP = l, c.config.decoder.Eps, c.config.mlp
	d = &Drafter{Kind: DFlash, MaxDepth: c.blockSize - 1, Block: &c.block, loader: l}
	if d.Plan, err = m.planWith(c.network); err != nil {
		return nil, err
	}
	if rank := c.network.SelectorRank; rank > 0 {
		d.Kind = DFlash2
		if c.block.Predecessor, err = l.Matrix("selector_predecessor.weight", m.Vocab, rank); err != nil {
			return nil, err
		}
		if c.block.Successor, err = l.Matrix("selector_successor.weight", m.Vocab, rank); err != nil {
			return nil, err
		}
		for _, book := range []*backend.Matrix{c.block.Predecessor, c.block.Successor} {
			if book.Assemble != nil || book.Scale != 0 {
				return nil, fmt.Errorf("tensor %s is %v with scales apart, which is not supported for a codebook", book.Name, book.Stored)
			}
		}
	}
	return d, l.checkAllRead()
}

// dflashFolder implements format for a drafter's safetensors.
type dflashFolder struct {
	folderFormat
	speculators bool
}

// dflashTensors are the authors' names for the tensors that Qwen3 lacks.
var dflashTensors = map[string]string{
	"fc.weight":                   "fc.weight",
	"enc.output_norm.weight":      "hidden_norm.weight",
	"attn_conv_base":              "attention_conv.base_kernel",
	"attn_conv_proj.weight":       "attention_conv.kernel_projection.weight",
	"ffn_conv_base":               "mlp_conv.base_kernel",
	"ffn_conv_proj.weight":        "mlp_conv.kernel_projection.weight",
	"selector_hidden.weight":      "candidate_selector.hidden_projection.weight",
	"selector_predecessor.weight": "candidate_selector.predecessor_codebook",
	"selector_successor.weight":   "candidate_selector.successor_codebook",
}

func (f dflashFolder) storedName(name string) string {
	layer, rest, inLayer := cutLayer(name)
	stored, ok := dflashTensors[rest]
	switch {
	case !ok:
		return f.folderFormat.storedName(name)
	case inLayer:
		return fmt.Sprintf("layers.%d.%s", layer, stored)
	}
	return stored
}

// ignores skips the copies of the target's embedding and head that the speculators layout may hold.
func (f dflashFolder) ignores(name string) bool {
	return f.speculators && (name == "embed_tokens.weight" || name == folderHead)
}
