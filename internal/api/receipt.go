package api

import "github.com/idem-llm/idem"

// Receipt is what a finished reply of one choice adds to its dialect's fields, so that it can be replayed
// and compared.
type Receipt struct {
	Fingerprint string   `json:"system_fingerprint"`
	Seed        int64    `json:"seed"`
	Timings     *Timings `json:"timings"`
	Digest      string   `json:"logits_digest,omitempty"`
}

// Receipt returns the receipt of this exchange's reply.
func (x *Exchange) Receipt(reply *idem.Reply) *Receipt {
	return &Receipt{
		Fingerprint: x.Model.Info().Fingerprint, Seed: x.Seed, Timings: NewTimings(reply.Usage), Digest: reply.Choices[0].Digest,
	}
}
