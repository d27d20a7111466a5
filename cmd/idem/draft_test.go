package main

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/idem-llm/idem/internal/model/modeltest"
)

func TestBenchDraftsOnlyWhenAsked(t *testing.T) {
	isolate(t)
	for drafts, args := range map[bool][]string{false: nil, true: {"--draft", tiny}} {
		o := succeed(t, "", append([]string{"bench", tiny, "--prompt", "0", "--generate", "30", "--repeat", "1", "--json"}, args...)...)
		var report benchReport
		if err := json.Unmarshal([]byte(o.stdout), &report); err != nil || report.Accepted > 0 != drafts || report.Accepted != report.Drafted {
			t.Errorf("%q printed %s", args, o.stdout)
		}
	}
}

func TestPullAndInspectNameTheKnownDrafter(t *testing.T) {
	isolate(t)
	path := filepath.Join(t.TempDir(), "Qwen3-4B")
	if err := os.CopyFS(path, os.DirFS(modeltest.Qwen3.Folder())); err != nil {
		t.Fatal(err)
	}
	const advice = "idem pull z-lab/Qwen3-4B-DFlash-b16"
	if o := succeed(t, "", "pull", path); o.stdout != path+"\n" || !strings.Contains(o.stderr, advice) {
		t.Errorf("pull gave %+v", o)
	}
	if o := succeed(t, "", "inspect", path); !strings.Contains(o.stdout, advice) {
		t.Errorf("inspect gave %+v", o)
	}
}
