package server

import (
	"encoding/base64"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/idem-llm/idem"
	"github.com/idem-llm/idem/internal/model/modeltest"
)

func newSeeingSite(t *testing.T) *site {
	model, err := idem.Load(t.Context(), modeltest.Qwen35Vision.Folder(), idem.Options{Threads: 1, CacheDisk: -1})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = model.Close() })
	s := &site{Server: New(Options{}), t: t, model: model}
	s.SetModel(model)
	s.url = listen(t, s.Server)
	return s
}

// In these, @ stands for an image.
var imageDialects = []struct{ path, image, asking, result, usage string }{
	{
		chatPath, `{"type": "image_url", "image_url": {"url": "data:image/png;base64,#", "detail": "auto"}}`,
		`"max_tokens": 1, "messages": [{"role": "user", "content": [@{"type": "text", "text": "a"}]}]`,
		`"max_tokens": 1, "messages": [{"role": "user", "content": "a"},
		{"role": "assistant", "tool_calls": [{"id": "x", "function": {"name": "look", "arguments": "{}"}}]},
		{"role": "tool", "tool_call_id": "x", "content": [@{"type": "text", "text": "b"}]}]`, "usage.prompt_tokens",
	},
	{
		"/v1/responses", `{"type": "input_image", "image_url": "data:image/jpeg;base64,#"}`,
		`"max_output_tokens": 1, "input": [{"role": "user", "content": [@{"type": "input_text", "text": "a"}]}]`,
		`"max_output_tokens": 1, "input": [{"role": "user", "content": "a"}, {"type": "function_call", "call_id": "x", "name": "look", "arguments": "{}"},
		{"type": "function_call_output", "call_id": "x", "output": [@{"type": "input_text", "text": "b"}]}]`, "usage.input_tokens",
	},
	{
		"/v1/messages/count_tokens", `{"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "#"}}`,
		`"messages": [{"role": "user", "content": [@{"type": "text", "text": "a"}]}]`,
		`"messages": [{"role": "user", "content": "a"}, {"role": "assistant", "content": [{"type": "tool_use", "id": "x", "name": "look", "input": {}}]},
		{"role": "user", "content": [{"type": "tool_result", "tool_use_id": "x", "content": [@{"type": "text", "text": "b"}]}]}]`, "input_tokens",
	},
}

func savedImage(t *testing.T, name string) string {
	file, err := os.ReadFile("../internal/base/picture/testdata/saved/" + name)
	if err != nil {
		t.Fatal(err)
	}
	return base64.StdEncoding.EncodeToString(file)
}

func TestImagesInEveryDialect(t *testing.T) {
	const imageTokens = 3*2 + 2 // 23×17 pixels in tokens of 8×8, and two markers
	s := newSeeingSite(t)
	expect(t, s.ask("/v1/models", ""), map[string]any{"data.0.capabilities.image_input.supported": true})
	expect(t, s.ask("/props", ""), map[string]any{"modalities.vision": true})
	ollama := func(images string) any {
		return s.ask("/api/generate", `{"prompt": "a", "stream": false, "options": {"num_predict": 1}, "images": [`+images+`]}`)
	}
	bare := at(ollama(""), "prompt_eval_count").(float64)
	expect(t, ollama(`"`+savedImage(t, "grey-16.png")+`"`), map[string]any{"prompt_eval_count": bare + imageTokens})
	for i, d := range imageDialects {
		with := func(body, data string) string {
			return "{" + strings.Replace(body, "@", strings.Replace(d.image, "#", data, 1)+",", 1) + "}"
		}
		data := savedImage(t, []string{"mode-rgba.png", "cmyk.jpg", "lossy-animated.webp"}[i])
		for _, body := range []string{d.asking, d.result} {
			bare := at(s.ask(d.path, "{"+strings.Replace(body, "@", "", 1)+"}"), d.usage).(float64)
			expect(t, s.ask(d.path, with(body, data)), map[string]any{d.usage: bare + imageTokens})
		}
		if r := s.send(d.path, with(d.asking, data[:120])); r.status != http.StatusBadRequest || !strings.Contains(r.body, "image 1 of the last user message is") {
			t.Errorf("%s: a broken image got %d: %s", d.path, r.status, r.body)
		}
		s.ask(d.path, with(d.result, data[:120]))
	}
}

func TestAStoredResponseKeepsItsImage(t *testing.T) {
	s, d := newSeeingSite(t), imageDialects[1]
	first := s.ask(d.path, "{"+strings.Replace(d.asking, "@", strings.Replace(d.image, "#", savedImage(t, "still.gif"), 1)+",", 1)+"}")
	next := s.ask(d.path, `{"max_output_tokens": 1, "input": "b", "previous_response_id": "`+at(first, "id").(string)+`"}`)
	if cached, prompt := at(next, "usage.input_tokens_details.cached_tokens").(float64), at(first, d.usage).(float64); cached < prompt-8 {
		t.Errorf("%v of the first %v tokens were cached", cached, prompt)
	}
}

func TestAnImageIsNeverFetched(t *testing.T) {
	var fetched atomic.Bool
	elsewhere := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { fetched.Store(true) }))
	defer elsewhere.Close()
	s := newSeeingSite(t)
	for _, url := range []string{elsewhere.URL + "/a.png", "../internal/base/picture/testdata/saved/still.gif"} {
		for i, image := range []string{
			`{"type": "image_url", "image_url": "#"},`, `{"type": "input_image", "image_url": "#"},`, `{"type": "image", "source": {"type": "url", "url": "#"}},`,
		} {
			d := imageDialects[i]
			r := s.send(d.path, "{"+strings.Replace(d.asking, "@", strings.Replace(image, "#", url, 1), 1)+"}")
			if r.status != http.StatusBadRequest || !strings.Contains(r.body, "URL or path") || fetched.Load() {
				t.Errorf("%s got %d: %s", d.path, r.status, r.body)
			}
		}
	}
}
