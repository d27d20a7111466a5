package hub

import (
	"slices"
	"testing"
)

func TestAnEmbedderNeedsItsPipelineAndNoOtherExport(t *testing.T) {
	want := []string{
		"1_Pooling/config.json", "config.json", "config_sentence_transformers.json", "model.safetensors", "modules.json",
		"sentence_bert_config.json", "tokenizer.json",
	}
	var files listing
	for _, name := range append([]string{"onnx/model.onnx", "onnx/config.json", "pytorch_model.bin", "vocab.txt"}, want...) {
		files = append(files, file{Path: name})
	}
	needed, err := files.folderFiles(nil)
	var got []string
	for _, f := range needed {
		got = append(got, f.Path)
	}
	slices.Sort(got)
	if err != nil || !slices.Equal(got, want) || files.seemsIncomplete(nil) {
		t.Errorf("got %v, %v", got, err)
	}
}
