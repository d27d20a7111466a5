package main

import (
	"fmt"
	"math/rand/v2"
	"strings"
)

// tools are few and short, since every prompt starts with them. Their properties are in alphabetical
// order, as many clients send them, and not in the order in which people name them.
var tools = []struct{ name, description, schema string }{
	{"read_file", "Read lines of a file.", `{"type":"object","properties":{"limit":{"type":"integer"},"offset":{"type":"integer"},
		"path":{"type":"string"}},"required":["path"]}`},
	{"search", "Search in files.", `{"type":"object","properties":{"globs":{"type":"array","items":{"type":"string"}},
		"mode":{"enum":["text","regex"]},"query":{"type":"string"},"root":{"type":"string","nullable":true}},"required":["query"]}`},
	{"train", "Start a training run.", `{"type":"object","properties":{"name":{"type":"string"},"options":{"type":"object",
		"properties":{"epochs":{"type":"integer","minimum":1},"rate":{"type":"number","minimum":0,"maximum":1},
		"shuffle":{"type":"boolean"}}}},"required":["name","options"],"additionalProperties":false}`},
}

// prompt returns the user's message of a seed: a call in Python's syntax, in words, or as JSON.
func prompt(seed int) string {
	if seed == 0 {
		return `read_file(path="a.txt", offset=5, limit=10)`
	}
	random := rand.New(rand.NewPCG(uint64(seed), 0))
	pick := func(from ...string) string { return from[random.IntN(len(from))] }
	number := func() string { return fmt.Sprint(1 + random.IntN(200)) }
	style := [][2]string{{"%s=%s", "%s(%s)"}, {"%s %s", "Call %s with %s."}, {"%q: %s", "Use the tool %s with the arguments {%s}"}}[random.IntN(3)]
	list := func(form string, pairs ...string) string {
		var items []string
		for _, i := range random.Perm(len(pairs) / 2) {
			items = append(items, fmt.Sprintf(form, pairs[2*i], pairs[2*i+1]))
		}
		return strings.Join(items, ", ")
	}
	var pairs []string
	tool := tools[seed%len(tools)].name
	switch tool {
	case "read_file":
		pairs = []string{
			"path", pick(`"src/main.go"`, `"notes/café.md"`, `"C:\\tmp\\x.log"`, `"my file.txt"`), "offset", number(), "limit", number(),
			"encoding", `"utf-8"`,
		}[:4+2*random.IntN(3)]
	case "search":
		pairs = []string{
			"query", pick(`"TODO"`, `"func \\w+"`, `"say \"hi\""`, `"<div>"`), "root", pick("null", `"src"`),
			"mode", pick(`"text"`, `"regex"`), "globs", pick(`["*.go"]`, `["*.js", "*.ts"]`, "[]"),
		}[:4+2*random.IntN(3)]
	default:
		options := list("%q: %s", "rate", pick("0.01", "1e-5", "2.5e-4", "0.5"), "epochs", number(), "shuffle", pick("true", "false"))
		pairs = []string{"name", pick(`"base"`, `"run 7"`, `"00123"`), "options", "{" + options + "}"}
	}
	return fmt.Sprintf(style[1], tool, list(style[0], pairs...))
}
