package browser

import (
	"fmt"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/idem-llm/idem"
)

func TestReceiptAndColdRecomputation(t *testing.T) {
	p := openTiny(t, "")
	p.set("max-tokens", "24")
	p.say("A first question")
	if p.fact("cached") != "0" || p.fact("computed") == "0" || len(p.fact("digest")) != 12 || p.fact("seed") == "" {
		t.Errorf("the first receipt is %s", p.texts(".answer dl div"))
	}
	p.say("And another")
	if p.fact("cached") == "0" {
		t.Errorf("the second receipt is %s", p.texts(".answer:last-child dl div"))
	}
	// The answer was drawn with a random seed, and is recomputed with its own settings, not the current ones.
	p.set("temperature", "5")
	before := p.model.Stats()
	if verdict := p.recompute(); !strings.Contains(verdict, "digests match") {
		t.Errorf("the verdict is %q", verdict)
	}
	if after := p.model.Stats(); after.CachedTokens != before.CachedTokens || after.ComputedTokens == before.ComputedTokens {
		t.Error("the answer was not recomputed cold")
	}
	p.dictate("something else")
	if verdict := p.recompute(); !strings.Contains(verdict, "differs") {
		t.Errorf("with another answer the verdict is %q", verdict)
	}
}

const sample = "<think>Let me *think*.</think># Title\nSome **bold `code`**, *slanted* and snake_case_name, 2 * 3 * 4.\n\n" +
	"3. three\n   - inner\n4. four\n\n```go\nif a < b {\n\t**x**\n}\n```\n> quoted\n\n| a | b |\n|---|--:|\n| 1 | 2 |\n\n" +
	"[a link](https://example.invalid/a)\n\n```\nnever closed"

func TestMarkdownAndReasoning(t *testing.T) {
	p := openTiny(t, "")
	p.dictate(sample)
	p.say("Show me")
	for selector, want := range map[string]string{
		"details:not([open], [hidden]) .markdown": "Let me think.",
		".text h3":                           "Title",
		".text strong":                       "bold code",
		".text strong code":                  "code",
		".text em":                           "slanted",
		`.text ol[start="3"] > li > p`:       "three|four",
		".text ol ul li":                     "inner",
		".text pre":                          "if a < b {\n\t**x**\n}|never closed",
		".text blockquote":                   "quoted",
		".text th, .text td":                 "a|b|1|2",
		`.text a[rel="noopener noreferrer"]`: "a link",
	} {
		p.want(selector, want)
	}
	background := func(scheme string) string {
		p.prefer(scheme)
		return p.eval("getComputedStyle(document.body).backgroundColor")
	}
	if background("light") == background("dark") {
		t.Error("the page looks the same in light and dark")
	}
}

func TestOutputIsNeverHTML(t *testing.T) {
	tags := []string{
		`<script>window.ran = 1</script>`, `<img src=x onerror="window.ran = 1">`, `<svg onload="window.ran = 1"></svg>`,
		`<iframe srcdoc="x"></iframe>`, `<style>body { display: none }</style>`, `<a href="/health">here</a>`, `&lt;b&gt;`,
		`[a](javascript:window.ran=1)`, `[a](JaVaScRiPt:window.ran=1)`, `[a](data:text/html,x)`, `[a](//example.invalid)`,
	}
	hostile := strings.Join(tags, "\n\n")
	p := openTiny(t, "")
	p.set("max-tokens", "")
	p.dictate("<think>" + hostile + "</think>" + hostile + "\n\n![picture](https://example.invalid/x.png)\n\n" +
		`[b](https://example.invalid/"onclick="window.ran=1)` + "\n\n```\n" + tags[0] + "\n```\n\n# " + tags[1] + "\n\n" +
		strings.Repeat("> ", 500) + "deep\n\n" + strings.Repeat("- ", 500) + "deep\n\n" + strings.Repeat("**[`_", 200))
	p.say(tags[1])
	p.want(".question", tags[1])
	p.want(".reasoning p", strings.Join(tags, "|"))
	p.want(fmt.Sprintf(".text > p:nth-child(-n+%d)", len(tags)), strings.Join(tags, "|"))
	p.want("#messages a", "picture|b")
	if found := p.count("#messages :is(script, img, svg, iframe, style, [onclick], [onerror], a:not([href^='https://']))"); found != "0" {
		t.Errorf("the output made %s forbidden nodes", found)
	}
	if p.eval("window.ran") != "undefined" {
		t.Error("the output ran")
	}

	// Should the page ever try to parse HTML, its policy makes the browser refuse.
	p.stopWatching()
	refusal := p.eval(`(() => { try { document.createElement("div").innerHTML = "<b>" } catch (e) { return e.name } })()`)
	if refusal != "TypeError" {
		t.Errorf("innerHTML gave %s", refusal)
	}
}

func TestStreamingStopAndErrors(t *testing.T) {
	p := openTiny(t, "")
	p.set("max-tokens", "")
	p.dictate(strings.Repeat("on and on ", 20_000))
	p.send("Go")
	p.wait(".answer.pending .text p")
	p.click("#stop")
	p.wait(".remark")
	p.want(".remark", "Stopped.")

	p.click("#new-chat")
	p.want("#messages", "")
	long := strings.Repeat("x", p.model.Info().Context)
	p.set("system", long)
	p.say("Too long")
	if remark := p.texts(".remark.failed"); !strings.Contains(remark, "maximum context length") {
		t.Errorf("the remark is %q", remark)
	}
	if p.eval(`document.getElementById("prompt").value`) != "Too long" {
		t.Error("the refused message was not given back")
	}
}

func TestKeyIsAskedFor(t *testing.T) {
	p := openTiny(t, "secret")
	p.wait("dialog[open]")
	p.do(chromedp.SendKeys(chromedp.CSS("#key"), "wrong\r"))
	p.do(chromedp.Poll[chromedp.Void](`document.querySelector("dialog[open] p")?.textContent.includes("refused")`, chromedp.WithPollingTimeout(0)))
	p.do(chromedp.SendKeys(chromedp.CSS("#key"), "secret\r"))
	p.wait("#model:not(:empty)")
	p.dictate("Welcome")
	p.say("Hello")
	p.want(".text", "Welcome")
}

// fill leaves the prompts of some agents in the cache, each with a second try at its last turn.
func (p *page) fill(agents int) {
	p.t.Helper()
	for agent := range agents {
		history := strings.Repeat("You are an agent. ", 20) + strings.Repeat(fmt.Sprint(agent, " reads files. "), 15+9*agent)
		for try := range 2 {
			prompt := p.model.Tokenize(history+strings.Repeat(fmt.Sprint(try, " tests fail. "), 10+12*try), true)
			stream, err := p.model.Generate(p.t.Context(), prompt, idem.Settings{MaxTokens: 1})
			p.check(err)
			_, err = stream.Wait()
			p.check(err)
		}
	}
}

func TestCacheViewDrawsTheTreeAndThePlan(t *testing.T) {
	p := openTiny(t, "")
	p.click("#cache-tab")
	p.wait("#tree .empty")
	p.want("#budget", "256 MiB")
	p.fill(3)
	p.wait(`#tree svg[aria-label$=" 6 branches"]`)
	tree, snapshots := p.model.CacheTree(), 0
	for _, span := range tree {
		snapshots += len(span.Snapshots)
	}
	got := []string{p.count("#tree rect"), p.count("#tree circle"), p.count("#tree .link"), p.count(".plan i")}
	if want := fmt.Sprint([]int{len(tree), snapshots, 5, 5}); fmt.Sprint(got) != want || snapshots == 0 {
		t.Errorf("there are %v bars, snapshots, forks and parts of the plan, want %v", got, want)
	}
}
