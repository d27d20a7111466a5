package api

import (
	"slices"
	"strings"

	"github.com/idem-llm/idem/internal/base/jsonv"
)

// Unsupported is a field of another server that would change the answer, and that this one does not have.
type Unsupported struct {
	Name    string
	Neutral string // the values at which it does nothing, as JSON, with commas between them
	Advice  string // what to send instead; may be empty
}

// RefuseUnlessNeutral refuses each of these fields that asks for anything. It passes over those that the
// dialect has read.
func (f *Fields) RefuseUnlessNeutral(fields ...Unsupported) {
	for _, field := range fields {
		v := f.object.Get(field.Name)
		if Missing(v) || f.read[field.Name] {
			continue
		}
		f.read[field.Name] = true
		neutral, _ := jsonv.Parse("[" + field.Neutral + "]") // a test reads every table
		if slices.ContainsFunc(neutral.Items(), func(n jsonv.Value) bool { return same(n, v) }) {
			continue
		}
		message := "is not supported"
		if field.Neutral != "" {
			message += " unless it is " + strings.ReplaceAll(field.Neutral, ", ", " or ")
		}
		if field.Advice != "" {
			message += "; " + field.Advice
		}
		f.Refuse(field.Name, "%s", message)
	}
}

// RefuseForeign ends the reading of a request to generate, with the fields of llama-server and vLLM that
// the dialect has not read.
func (f *Fields) RefuseForeign() {
	f.RefuseUnlessNeutral(unsupported...)
	f.Ignore(harmless...)
}

const (
	useSamplers = "the samplers are temperature, top_k, top_p and min_p, in that order"
	usePenalty  = "send repetition_penalty, presence_penalty or frequency_penalty"
	useFormat   = "send a JSON Schema, guided_regex or guided_choice"
	useLogprobs = "send logprobs to /v1/chat/completions or /v1/completions"
)

var unsupported = []Unsupported{
	// Only some routes have these.
	{"n", "1", "send it to /v1/chat/completions or /v1/completions"},
	{"n_cmpl", "1", "send it to /v1/chat/completions or /v1/completions"},
	{"logprobs", "false, 0", useLogprobs},
	{"top_logprobs", "0", useLogprobs},
	{"return_token_ids", "false", "send it to /v1/chat/completions or /v1/completions"},
	{"echo", "false", "send it to /v1/completions"},
	{"include_reasoning", "true", "send it to /v1/chat/completions"},
	{"add_special_tokens", "false", "the chat template adds those that the model expects"},
	{"thinking_token_budget", "-1", "send it with a conversation"},
	{"reasoning_budget_tokens", "-1", "send it with a conversation"},

	// llama-server's.
	{"typical_p", "1", useSamplers},
	{"typ_p", "1", useSamplers},
	{"tfs_z", "1", useSamplers},
	{"top_n_sigma", "-1, 0", useSamplers},
	{"xtc_probability", "0", useSamplers},
	{"dynatemp_range", "0", useSamplers},
	{"mirostat", "0", useSamplers},
	{"adaptive_target", "-1", useSamplers},
	{"min_keep", "0, 1", useSamplers},
	{"samplers", "[]", useSamplers},
	{"dry_multiplier", "0", usePenalty},
	{"grammar", `""`, useFormat},
	{"lora", "[]", ""},
	{"n_indent", "0", ""},
	{"t_max_predict_ms", "-1, 0", "an answer never depends on time"},
	{"n_probs", "0", useLogprobs},
	{"post_sampling_probs", "false", "log-probabilities are those of the raw logits"},
	{"return_tokens", "false", "send return_token_ids"},
	{"response_fields", "[]", ""},
	{"preserved_tokens", "[]", ""},
	{"reasoning_format", `"auto", "deepseek"`, "reasoning always comes apart from the answer"},
	{"reasoning_budget_message", `""`, ""},
	{"reasoning_budget_start_tag", `""`, ""},
	{"reasoning_budget_end_tag", `""`, ""},
	{"reasoning_budget_end_tags", "[]", ""},
	{"generation_prompt", `""`, "send continue_final_message"},
	{"parse_tool_calls", "true", ""},
	{"chat_parser", `""`, ""},
	{"chat_format", "", ""},
	{"image_data", "[]", "send images in the messages of a chat"},

	// vLLM's.
	{"use_beam_search", "false", ""},
	{"length_penalty", "1", ""},
	{"watermarking", "false", ""},
	{"min_tokens", "0", "ignore_eos runs to the limit"},
	{"skip_special_tokens", "true", "return_token_ids shows every token"},
	{"truncate_prompt_tokens", "", "a prompt is never cut"},
	{"prompt_logprobs", "", ""},
	{"logprob_token_ids", "[]", ""},
	{"allowed_token_ids", "", "send guided_choice or logit_bias"},
	{"bad_words", "[]", "send logit_bias"},
	{"logits_processors", "[]", ""},
	{"repetition_detection", "{}", ""},
	{"prompt_embeds", "", ""},
	{"documents", "[]", "put them in a message"},
	{"chat_template", "", "start the server with --chat-template"},
	{"return_prompt_text", "false", "send the request to /apply-template"},
	{"guided_grammar", `""`, useFormat},
	{"guided_whitespace_pattern", "", ""},
	{"structural_tag", "", useFormat},
	{"vllm_xargs", "{}", ""},
}

// harmless fields cannot change the answer.
var harmless = []string{
	// They name the request, or steer billing, caches, speed or reports.
	"model", "user", "metadata", "store", "service_tier", "safety_identifier", "prediction",
	"prompt_cache_key", "prompt_cache_retention", "prompt_cache_options",
	"priority", "request_id", "session_id", "stream_interval", "kv_transfer_params", "ec_transfer_params", "guided_decoding_backend",
	"id_slot", "n_cache_reuse", "backend_sampling", "speculative", "speculative.n_max", "speculative.n_min", "speculative.p_min",
	"verbose", "timings_per_token", "return_progress", "sse_ping_interval", "t_max_prompt_ms", "reasoning_control",

	// They tune something that is refused, or that never happens here.
	"xtc_threshold", "dynatemp_exponent", "mirostat_tau", "mirostat_eta", "adaptive_decay",
	"dry_base", "dry_allowed_length", "dry_penalty_last_n", "dry_sequence_breakers", "grammar_lazy", "grammar_triggers",
	"n_keep", "n_discard", "truncation_side", "spaces_between_special_tokens", "media_io_kwargs", "mm_processor_kwargs",
	"return_mm_kwargs", "return_token_offsets", "routed_experts_prompt_start",
}
