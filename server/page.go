package server

import (
	"cmp"
	"time"

	"github.com/idem-llm/idem"
	"github.com/idem-llm/idem/internal/api/web"
)

// page serves the web page's files. They need no key, and hold nothing about this server.
func page(c *call) error {
	c.limitWrite()
	if !web.Serve(c.w, cmp.Or(c.r.PathValue("file"), web.Index)) {
		return notFound(c)
	}
	return nil
}

// span is a run of cached tokens. It tells how many there are, but never which, nor whose.
type span struct {
	Parent      int     `json:"parent"`
	Start       int     `json:"start"`
	End         int     `json:"end"`
	Bytes       int64   `json:"bytes"`
	Resident    int     `json:"resident_tokens"`
	OnDisk      int     `json:"disk_tokens"`
	Snapshots   []int   `json:"snapshots"`
	Active      bool    `json:"active"`
	IdleSeconds float64 `json:"idle_seconds"`
}

// showStatus gives the page what it draws.
func showStatus(c *call) error {
	offer, err := c.queriedOffer()
	if err != nil {
		return err
	}
	info, tree, stats := offer.Info, []idem.CacheSpan{}, idem.Stats{}
	if offer.Model != nil {
		tree, stats = offer.Model.CacheTree(), offer.Model.Stats()
	}
	spans := make([]span, len(tree))
	for i, n := range tree {
		spans[i] = span{
			Parent: n.Parent, Start: n.Start, End: n.End, Bytes: n.Bytes, Resident: n.Resident, OnDisk: n.OnDisk,
			Snapshots: append([]int{}, n.Snapshots...), // never null
			Active:    n.Active, IdleSeconds: time.Since(n.LastUsed).Round(time.Second).Seconds(),
		}
	}
	plan := info.Memory
	c.w.Header().Set("Cache-Control", "no-store")
	return c.reply(object{
		"model": object{"name": info.Name, "context": info.Context, "device": info.Device, "isa": info.ISA, "threads": info.Threads},
		"memory": object{
			"budget": plan.Budget, "weights": plan.Weights, "scratch": plan.Scratch, "runtime": plan.Runtime,
			"state": plan.State, "state_used": stats.StateBytes, "per_token": plan.PerToken, "per_snapshot": plan.PerSnapshot,
		},
		"disk":     object{"used": stats.Disk.Bytes, "capacity": stats.Disk.Capacity},
		"requests": object{"running": stats.Running, "waiting": stats.Waiting, "ended": stats.Requests},
		"tokens":   object{"cached": stats.CachedTokens, "computed": stats.ComputedTokens},
		"tree":     spans,
	})
}
