// Package idem runs language models. The same weights, prompt, settings and seed give the same logits and
// tokens, bit for bit, whatever the cache holds, whatever else is running, and on any number of threads,
// instruction set or device.
//
// [Load] a model, continue tokens with [Model.Generate] or answer a conversation with [Model.Chat],
// and [Model.Close] it. Both return a [Stream], which gives the answer as it grows or as a whole.
// Requests from several goroutines share passes and one prefix cache.
//
// Models run on the CPU unless the program also imports github.com/idem-llm/idem/gpu.
package idem
