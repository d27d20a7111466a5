package family

import (
	"fmt"
	"strings"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/base/picture"
	"github.com/idem-llm/idem/internal/model/checkpoint"
	"github.com/idem-llm/idem/internal/model/nn"
	"github.com/idem-llm/idem/internal/model/vision"
)

// smolVLM is a Llama with a tower, and in a GGUF only that.
var smolVLM = Family{
	Name: "smolvlm", ModelType: "idefics3", Architecture: llama.Architecture, Sampling: llama.Sampling, tower: &smolTower,
	read: func(t *checkpoint.Table) *Network {
		t.Folder.Key("model_type").Choice(llama.ModelType)
		t.Ignore(func(stored string) bool {
			return strings.Contains("."+stored, ".vision_model.") || strings.Contains("."+stored, ".connector.")
		})
		return readLlama(t)
	},
}

// smolTower takes square tiles, and projects each few patches by one matrix.
var smolTower = towerFamily{projector: "idefics3", kernel: "embeddings.patch_embedding.weight", pad: "<image>", read: readSmolTower}

func readSmolTower(r *towerReader, prefix string) {
	const mostAlong = 6 // tiles along a side, for which there are tokens
	modules := checkpoint.Modules{
		"patch_embd":    {Folder: "embeddings.patch_embedding"},
		"position_embd": {Folder: "embeddings.position_embedding"},
		"ln1":           {Folder: "layer_norm1"},
		"attn_q":        {Folder: "self_attn.q_proj"},
		"attn_k":        {Folder: "self_attn.k_proj"},
		"attn_v":        {Folder: "self_attn.v_proj"},
		"attn_out":      {Folder: "self_attn.out_proj"},
		"ln2":           {Folder: "layer_norm2"},
		"ffn_up":        {Folder: "mlp.fc1"},
		"ffn_down":      {Folder: "mlp.fc2"},
		"post_ln":       {Folder: "post_layernorm"},
		"mm.model.fc":   {Folder: "/" + strings.TrimSuffix(prefix, "vision_model.") + "connector.modality_projection.proj", GGUF: "/mm.model.fc"},
	}
	r.Prefix = layersUnder(prefix, "encoder.layers")
	r.readBlocks("num_hidden_layers", "num_attention_heads")
	// llama.cpp once wrote the MLP's two matrices under each other's names.
	if down, err := r.Tensor("v.blk.0.ffn_down.weight"); err == nil && r.Hidden != r.Width && len(down.Shape) == 2 && down.Shape[0] == r.Hidden {
		modules["ffn_up"], modules["ffn_down"] = checkpoint.Module{GGUF: "ffn_down"}, checkpoint.Module{GGUF: "ffn_up"}
	}
	r.Tensors(modules)

	tiles := vision.ByTiles{Side: r.Key("image_size", "vision.image_size").Count(maxTileSide)}
	r.Merge = r.sized(r.Top.Key("scale_factor").Or(2), "vision.projector.scale_factor").Count(8)
	r.Export("vision.projector.scale_factor", r.Merge)
	if tiles.Side%(r.Patch*r.Merge) != 0 {
		r.Fail(fmt.Errorf("tiles of %d pixels are not whole tokens of %d", tiles.Side, r.Patch*r.Merge))
	}
	r.Side = tiles.Side / r.Patch

	r.readPixels(picture.Lanczos)
	r.preprocessor.Key("max_image_size.longest_edge").Whole(tiles.Side, tiles.Side)
	longest := r.sized(r.preprocessor.Key("size.longest_edge"), "vision.preproc_image_size").Or(r.ByFormat(nil, tiles.Side))
	tiles.Longest = longest.Whole(tiles.Side, min(mostAlong*tiles.Side, maxTileSide))
	if tiles.Longest%tiles.Side != 0 {
		longest.Fail("is %d, which is not whole tiles of %d pixels", tiles.Longest, tiles.Side)
	}
	tiles.Split = r.sized(r.preprocessor.Key("do_image_splitting"), "vision.image_splitting").Or(true).Flag()
	r.Export("vision.preproc_image_size", tiles.Longest)
	r.Export("vision.image_splitting", tiles.Split)
	r.Sizing = tiles

	r.Project = func(b nn.Builder, x backend.Value) backend.Value { return b.Linear("mm.model.fc", r.decoder.Width, x) }
}
