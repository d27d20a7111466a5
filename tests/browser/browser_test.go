// Package browser tests the web page in headless Chromium, against the real server.
package browser

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/log"
	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/cdproto/runtime"
	"github.com/chromedp/chromedp"

	"github.com/idem-llm/idem"
	"github.com/idem-llm/idem/internal/engine/script"
	"github.com/idem-llm/idem/internal/model/modeltest"
	"github.com/idem-llm/idem/server"
)

// patience only ends a test that hangs.
const patience = 3 * time.Minute

// template is ChatML with reasoning, which the fixture's own lacks.
const template = `{% for m in messages %}<|im_start|>{{ m.role }}
{% if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}{{ m.content }}<|im_end|>
{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant
{% endif %}`

// page is a browser tab on a server of its own. The test fails if the page throws, breaks its content
// policy or asks another server for anything.
type page struct {
	t            *testing.T
	ctx          context.Context
	model        *idem.Model
	stopWatching func()

	mu     sync.Mutex
	script string // what the model writes; if empty, it chooses
	faults []string
}

func openTiny(t *testing.T, key string) *page {
	return open(t, modeltest.Qwen35.GGUF(), idem.Options{Threads: 1, Memory: 256 << 20, CacheDisk: -1, ChatTemplate: template}, key)
}

func open(t *testing.T, model string, opts idem.Options, key string) *page {
	t.Helper()
	p := &page{t: t, ctx: startBrowser(t)}
	p.do(chromedp.EmulateViewport(1000, 700)) // the browser lives as long as the context of its first action
	var err error
	if p.model, err = idem.Load(t.Context(), model, opts); err != nil {
		t.Fatal(err)
	}
	handler := server.New(server.Options{APIKey: key})
	handler.SetModel(p.model)
	srv := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		p.mu.Lock()
		if p.script != "" {
			r = r.WithContext(script.With(r.Context(), p.script))
		}
		p.mu.Unlock()
		handler.ServeHTTP(w, r)
	}))
	t.Cleanup(func() {
		p.check(p.model.Close())
		srv.Close()
		p.mu.Lock()
		defer p.mu.Unlock()
		for _, fault := range p.faults {
			t.Error(fault)
		}
	})
	var watching context.Context
	watching, p.stopWatching = context.WithCancel(p.ctx)
	p.check(chromedp.Listen(watching, func(event any) { p.watch(event, srv.URL) }))
	p.do(chromedp.Navigate(srv.URL))
	return p
}

func startBrowser(t *testing.T) context.Context {
	t.Helper()
	path, err := exec.LookPath("chromium")
	if err != nil {
		t.Skip("there is no chromium on PATH")
	}
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(path), chromedp.DisableGPU, chromedp.StartTimeout(patience),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))
	if os.Geteuid() == 0 {
		options = append(options, chromedp.NoSandbox) // or it refuses to start as root
	}
	ctx, stop := context.WithTimeout(context.Background(), patience)
	t.Cleanup(stop)
	ctx, stop = chromedp.NewExecAllocator(ctx, options...)
	t.Cleanup(stop)
	ctx, stop = chromedp.NewContext(ctx)
	t.Cleanup(stop)
	return ctx
}

func (p *page) watch(event any, origin string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch e := event.(type) {
	case *runtime.EventExceptionThrown:
		p.faults = append(p.faults, fmt.Sprint("the page threw: ", e.ExceptionDetails.Exception.Description))
	case *log.EventEntryAdded:
		if e.Entry.Source == "security" {
			p.faults = append(p.faults, e.Entry.Text)
		}
	case *network.EventRequestWillBeSent:
		if !strings.HasPrefix(e.Request.URL, origin+"/") {
			p.faults = append(p.faults, "the page asked for "+e.Request.URL)
		}
	}
}

func (p *page) check(err error) {
	p.t.Helper()
	if err != nil {
		p.t.Fatal(err)
	}
}

func (p *page) do(steps ...chromedp.Action[chromedp.Void]) {
	p.t.Helper()
	p.check(chromedp.Do(p.ctx, steps...))
}

func (p *page) dictate(text string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.script = text
}

// eval returns the value of an expression as a string.
func (p *page) eval(format string, args ...any) string {
	p.t.Helper()
	value, err := chromedp.Run(p.ctx, chromedp.Evaluate[string]("String("+fmt.Sprintf(format, args...)+")"))
	p.check(err)
	return value
}

// texts returns the text of all that matches a selector, joined by bars.
func (p *page) texts(selector string) string {
	p.t.Helper()
	return p.eval(`[...document.querySelectorAll(%q)].map((node) => node.textContent).join("|")`, selector)
}

func (p *page) count(selector string) string {
	p.t.Helper()
	return p.eval(`document.querySelectorAll(%q).length`, selector)
}

func (p *page) want(selector, texts string) {
	p.t.Helper()
	if got := p.texts(selector); got != texts {
		p.t.Errorf("%s is %q, want %q", selector, got, texts)
	}
}

func (p *page) wait(selector string) {
	p.t.Helper()
	p.do(chromedp.Poll[chromedp.Void](fmt.Sprintf("document.querySelector(%q) !== null", selector),
		chromedp.WithPollingInterval(20*time.Millisecond), chromedp.WithPollingTimeout(0)))
}

func (p *page) click(selector string) {
	p.t.Helper()
	p.do(chromedp.Click(chromedp.CSS(selector)))
}

func (p *page) set(id, value string) {
	p.t.Helper()
	p.eval("document.getElementById(%q).value = %q", id, value)
}

// send enters a message, and say also waits for the end of its answer.
func (p *page) send(message string) {
	p.t.Helper()
	p.set("prompt", message)
	p.eval(`document.getElementById("prompt").dispatchEvent(new KeyboardEvent("keydown", {key: "Enter"}))`)
}

func (p *page) say(message string) {
	p.t.Helper()
	p.send(message)
	p.wait(".answer:last-child:not(.pending)")
}

// fact returns a figure of the last answer.
func (p *page) fact(name string) string {
	p.t.Helper()
	return p.eval(`[...document.querySelectorAll(".answer:last-child dt")].find((dt) => dt.textContent === %q).nextSibling.textContent`, name)
}

// recompute presses the last answer's button, and returns the verdict.
func (p *page) recompute() string {
	p.t.Helper()
	p.click(".answer:last-child .recompute")
	p.wait(".answer:last-child .verdict:not(:empty, .working)")
	return p.texts(".answer:last-child .verdict")
}

func (p *page) prefer(scheme string) {
	p.t.Helper()
	_, err := chromedp.Call(p.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
		Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}},
	})
	p.check(err)
}
