package hub

import "testing"

func TestOnlyADrafterNeedsNoTokenizer(t *testing.T) {
	for config, whole := range map[string]bool{`{"architectures":["DFlashDraftModel"]}`: true, `{"model_type":"qwen3"}`: false} {
		h := newFakeHub(t, map[string]string{configName: config, singleName: "weights"})
		if _, cached := h.client().Cached(t.Context(), repo); cached {
			t.Errorf("%s is cached before it was pulled", config)
		}
		_, err := h.client().Pull(t.Context(), repo)
		if _, cached := h.client().Cached(t.Context(), repo); (err == nil) != whole || cached != whole {
			t.Errorf("%s: the pull gave %v, and cached is %t", config, err, cached)
		}
	}
}
