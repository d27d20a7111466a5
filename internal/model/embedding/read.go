package embedding

import (
	"fmt"
	"maps"
	"math"
	"path/filepath"
	"slices"
	"strings"

	"github.com/idem-llm/idem/internal/model/checkpoint"
)

// Read takes the rest of the pipeline from a folder's files, as sentence-transformers does. The network has set
// its own part, and Limit to the positions that it has. Errors stay in the checkpoint.
func (p *Pipeline) Read(c *checkpoint.Checkpoint) {
	config, transformer := c.Settings("config_sentence_transformers.json"), c.Settings("sentence_bert_config.json")
	config.Refuse("truncate_dim")
	p.readPrompts(config)
	p.readLimit(transformer, c.Settings("tokenizer_config.json"))
	transformer.Refuse("query_length", "document_length", "query_expansion", "tokenizer_name_or_path")
	for _, name := range []string{"processing_kwargs", "tokenizer_args", "model_args", "config_args", "modality_config.message"} {
		if key := transformer.Key(name); len(key.Object()) > 0 {
			key.Fail("is not supported")
		}
	}
	if p.Head != nil {
		p.readScoring(c, config)
		return
	}
	config.Key("model_type").Choice("SentenceTransformer")
	transformer.Key("transformer_task").Choice("feature-extraction")
	transformer.Key("modality_config.text.method_output_name").Choice("last_hidden_state")
	if stages := readStages(c, "Transformer, Pooling", "Transformer, Pooling, Normalize"); stages != nil {
		p.Normalize = len(stages) == 3
		p.readPooling(c.RequiredSettings(filepath.Join(stages[1].Path, "config.json")))
	}
}

// readStages returns nil unless their types make one of the supported lists.
func readStages(c *checkpoint.Checkpoint, supported ...string) []checkpoint.Stage {
	stages := c.Pipeline()
	var types []string
	for _, s := range stages {
		types = append(types, s.Type)
	}
	switch list := strings.Join(types, ", "); {
	case !slices.Contains(supported, list):
		c.FailIn(checkpoint.PipelineName, fmt.Errorf("the modules %.200q are not supported (supported: %s)", list, strings.Join(supported, "; ")))
	case filepath.Clean(stages[0].Path) != ".":
		c.FailIn(checkpoint.PipelineName, fmt.Errorf("a Transformer in the folder %.60q is not supported", stages[0].Path))
	default:
		return stages
	}
	return nil
}

func (p *Pipeline) readPrompts(config checkpoint.Setting) {
	p.Prompts = map[string]string{}
	prompts := config.Key("prompts")
	for name, value := range prompts.Object() {
		text, ok := value.(string)
		if !ok && value != nil {
			prompts.Fail("must hold only texts")
		}
		p.Prompts[name] = text
	}
	if key := config.Key("default_prompt_name"); key.Has() {
		p.DefaultPrompt = key.Text()
		if _, ok := p.Prompts[p.DefaultPrompt]; !ok {
			key.Fail("%.60q is not among the prompts", p.DefaultPrompt)
		}
	}
}

func (p *Pipeline) readLimit(transformer, tokenizer checkpoint.Setting) {
	tokenizer.Key("truncation_side").Choice("right")
	if key := transformer.Key("max_seq_length"); key.Has() {
		p.Limit = key.Count(p.Limit)
		return
	}
	// A tokenizer without a limit states 1e30.
	p.Limit = int(min(tokenizer.Key("model_max_length").Or(p.Limit).Number(1, math.MaxFloat64), float64(p.Limit)))
}

// poolingFlags are the older way to state pooling_mode.
var poolingFlags = map[string]string{
	"cls_token": First, "mean_tokens": Mean, "lasttoken": Last,
	"max_tokens": "max", "mean_sqrt_len_tokens": "mean_sqrt_len_tokens", "weightedmean_tokens": "weightedmean",
}

func (p *Pipeline) readPooling(config checkpoint.Setting) {
	var modes []string
	key := config.Key("pooling_mode")
	for _, entry := range key.Entries() {
		modes = append(modes, entry.Text())
	}
	for _, flag := range slices.Sorted(maps.Keys(poolingFlags)) {
		if !key.Has() && config.Key("pooling_mode_"+flag).Or(false).Flag() {
			modes = append(modes, poolingFlags[flag])
		}
	}
	p.Pooling = Mean
	if len(modes) > 0 {
		p.Pooling = strings.Join(modes, " and ")
	}
	supported := []string{Mean, First, Last}
	if p.Entry == "" {
		supported = []string{Last}
	}
	if !slices.Contains(supported, p.Pooling) {
		key.Fail("%.100q is not supported in this family (supported: %s)", p.Pooling, strings.Join(supported, ", "))
	}
	hasPrompt := slices.ContainsFunc(slices.Collect(maps.Values(p.Prompts)), func(text string) bool { return text != "" })
	if key := config.Key("include_prompt"); hasPrompt && p.Pooling != Last && !key.Or(true).Flag() {
		key.Fail("must be true")
	}
}

func (p *Pipeline) readScoring(c *checkpoint.Checkpoint, config checkpoint.Setting) {
	config.Key("model_type").Choice("CrossEncoder")
	if c.HasPipeline() {
		readStages(c, "Transformer")
	}
	if p.Prompts[p.DefaultPrompt] != "" {
		config.Key("default_prompt_name").Fail("is not supported in a reranker")
	}
	key := config.Key("activation_fn")
	if !key.Has() {
		key = c.Top.Key("sentence_transformers.activation_fn").Else(c.Top.Key("sbert_ce_default_activation_function"))
	}
	activation := key.Choice("torch.nn.modules.activation.Sigmoid", "torch.nn.Sigmoid", "torch.nn.modules.linear.Identity", "torch.nn.Identity")
	p.Pooling, p.Head.Sigmoid = First, strings.HasSuffix(activation, "Sigmoid")
}
