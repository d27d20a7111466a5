package server

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/idem-llm/idem"
	"github.com/idem-llm/idem/internal/api/llamacpp"
	"github.com/idem-llm/idem/internal/api/ollama"
	"github.com/idem-llm/idem/internal/api/openai"
)

// ollamaVersion is the release of ollama whose API this follows. Editors refuse one that they think too old.
const ollamaVersion = "0.12.11"

// editorRoutes are those of llama-server and of ollama, which many editors speak alone.
func editorRoutes() []route {
	const get, post = http.MethodGet, http.MethodPost
	shape := ollama.Errors{}
	return []route{
		generation("/infill", llamacpp.Infill{}),
		{method: get, path: "/props", errors: openai.Errors{}, handle: showProps},
		generation("/api/chat", ollama.Chat{}),
		generation("/api/generate", ollama.Generate{}),
		{method: get, path: "/api/tags", errors: shape, handle: func(c *call) error { return listTags(c, false) }},
		{method: get, path: "/api/ps", errors: shape, handle: func(c *call) error { return listTags(c, true) }},
		{method: post, path: "/api/show", errors: shape, handle: showTag},
		{method: get, path: "/api/version", errors: shape, handle: func(c *call) error {
			return c.reply(object{"version": ollamaVersion, "idem": idem.Version()})
		}},
		{method: post, path: "/api/embed", errors: shape, handle: ollamaEmbed},
		{method: post, path: "/api/embeddings", errors: shape, handle: ollamaEmbeddings},
		{path: "/api/", errors: shape, handle: notFound},
	}
}

// showProps leaves the model's folder out of model_path, as all replies do.
func showProps(c *call) error {
	offer, err := c.queriedOffer()
	if err != nil {
		return err
	}
	info := &offer.Info
	return c.reply(object{
		"model_alias": info.Name, "model_path": info.Name, "total_slots": info.Parallel, "chat_template": info.ChatTemplate,
		"build_info": "idem " + idem.Version(), "is_sleeping": offer.Model == nil,
		"modalities":                  object{"vision": info.Images, "audio": false},
		"default_generation_settings": object{"n_ctx": info.Context, "params": samplingDefaults(info.Sampling)},
	})
}

// samplingDefaults words a setting that is off as clients do, so that they may send it back.
func samplingDefaults(s idem.Sampling) object {
	orOne := func(value float64) float64 {
		if value == 0 {
			return 1
		}
		return value
	}
	return object{
		"temperature": s.Temperature, "top_k": s.TopK, "top_p": orOne(s.TopP), "min_p": s.MinP,
		"repeat_penalty": orOne(s.RepetitionPenalty), "presence_penalty": s.PresencePenalty, "frequency_penalty": s.FrequencyPenalty,
	}
}

// abilities are ollama's capabilities.
func abilities(info *idem.Info) []string {
	switch info.Task {
	case idem.TaskEmbed:
		return []string{"embedding"}
	case idem.TaskRerank:
		return []string{}
	}
	all := []string{"completion"}
	for name, has := range map[string]bool{
		"tools": strings.Contains(info.ChatTemplate, "tool"), "thinking": strings.Contains(info.ChatTemplate, "think"),
		"insert": info.Infill, "vision": info.Images,
	} {
		if has {
			all = append(all, name)
		}
	}
	slices.Sort(all)
	return all
}

// tensorTotals counts a model's weights and their bytes, and names the type that has most.
func tensorTotals(info *idem.Info) (weights, bytes int64, commonest string) {
	most := int64(0)
	for _, t := range info.Tensors {
		weights, bytes = weights+t.Weights, bytes+t.Bytes
		if t.Weights > most {
			most, commonest = t.Weights, t.Name
		}
	}
	return weights, bytes, strings.ToUpper(commonest)
}

func tagDetails(info *idem.Info) object {
	weights, _, commonest := tensorTotals(info)
	size := fmt.Sprintf("%.1fB", float64(weights)/1e9)
	if weights < 1e9 {
		size = fmt.Sprintf("%.2fM", float64(weights)/1e6)
	}
	return object{
		"parent_model": "", "format": strings.ToLower(info.Format), "family": info.Family, "families": []string{info.Family},
		"parameter_size": size, "quantization_level": commonest,
	}
}

func listTags(c *call, onlyLoaded bool) error {
	models := []object{}
	for _, offer := range c.model.offers() {
		info := &offer.Info
		_, bytes, _ := tensorTotals(info)
		digest := cmp.Or(info.Fingerprint, strings.Repeat("0", 64)) // ollama's command line panics on a short one
		tag := object{
			"name": info.Name, "model": info.Name, "modified_at": c.model.since, "size": bytes, "digest": digest, "details": tagDetails(info),
		}
		if onlyLoaded {
			if offer.Model == nil {
				continue
			}
			tag["size_vram"], tag["context_length"] = info.Memory.Device.Weights, info.Context
			tag["expires_at"] = time.Now().AddDate(100, 0, 0) // clients need a time, even for never
			if catalog := c.model.catalog; catalog != nil && catalog.UnloadAfter() > 0 {
				tag["expires_at"] = offer.LastUsed.Add(catalog.UnloadAfter())
			}
		}
		models = append(models, tag)
	}
	return c.reply(object{"models": models})
}

// showTag does not load the model, since editors ask about every one at their start.
func showTag(c *call) error {
	f, err := c.fields()
	if err != nil {
		return err
	}
	name := f.Text("model", "name")
	if err := f.Err(); err != nil {
		return err
	}
	offer, err := c.offer(name)
	if err != nil {
		return err
	}
	info := &offer.Info
	weights, _, _ := tensorTotals(info)
	parameters := []string{fmt.Sprint("num_ctx ", info.Context)}
	for key, value := range samplingDefaults(info.Sampling) {
		parameters = append(parameters, fmt.Sprint(key, " ", value))
	}
	slices.Sort(parameters)
	template := info.ChatTemplate
	if info.Infill {
		template += "{# .Suffix #}" // by which editors tell that a model fills in the middle
	}
	sizes := object{
		"general.architecture": info.Family, "general.basename": info.Name, "general.parameter_count": weights,
		info.Family + ".context_length": info.Context, info.Family + ".block_count": info.Layers,
	}
	if info.Task == idem.TaskEmbed {
		sizes[info.Family+".embedding_length"] = info.Embedding.Dimensions
	}
	return c.reply(object{
		"modelfile": "", "parameters": strings.Join(parameters, "\n"), "template": template, "modified_at": c.model.since,
		"details": tagDetails(info), "capabilities": abilities(info), "model_info": sizes,
	})
}

func inputTokens(_ string, tokens []int32) any {
	return object{"object": "response.input_tokens", "input_tokens": len(tokens)}
}
