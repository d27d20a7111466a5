package idem_test

import (
	"flag"
	"strings"
	"testing"

	"github.com/idem-llm/idem"
	"github.com/idem-llm/idem/internal/model/modeltest"
)

var embedder = flag.String("embedder", modeltest.BERTMean.Folder(), "the `MODEL` of BenchmarkEmbed")

func BenchmarkEmbed(b *testing.B) {
	m, err := idem.Load(b.Context(), *embedder, idem.Options{Threads: 1, CacheDisk: -1})
	if err != nil {
		b.Fatal(err)
	}
	defer m.Close()
	var texts []string
	for sentences := 3; sentences < 27; sentences++ {
		texts = append(texts, strings.Repeat("The cat sat on the mat. ", sentences))
	}
	for b.Loop() {
		if _, err := m.Embed(b.Context(), texts, idem.EmbedSettings{Truncation: cutting}); err != nil {
			b.Fatal(err)
		}
	}
	b.ReportMetric(float64(m.Stats().Rows)/b.Elapsed().Seconds(), "tokens/s")
}
