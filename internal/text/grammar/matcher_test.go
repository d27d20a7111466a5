package grammar

import (
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
)

func TestBuildingBlocks(t *testing.T) {
	nested := &shared{}
	nested.body = Sequence(Literal("("), Optional(nested), Literal(")"))
	for _, c := range []struct {
		rule    Rule
		yes, no []string
	}{
		{Literal("ab", "", "abc", "b"), []string{"", "ab", "abc", "b"}, []string{"a", "abb"}},
		{Repeat(Literal("a"), 2, 3), []string{"aa", "aaa"}, []string{"a", "aaaa"}},
		{Repeat(Optional(Literal("a")), 1, Unbounded), []string{"", "aaa"}, []string{"b"}},
		{nested, []string{"()", "(())"}, []string{"(()"}},
		{Sequence(TextUntil("aab"), Literal("1")), []string{"aaab1", "\xffaab1"}, []string{"aabaab1", "ab1"}},
		{Sequence(TextUntil("STOP"), Literal("1")), []string{"STSTOP1"}, []string{"STOPx"}},
		{TextWithout("abab"), []string{"", "abaab"}, []string{"aababx"}},
		{TextWithout("ab", "\ncd"), []string{"acd", "a\nc"}, []string{"cd", "x\n\ncd", "\ncab"}},
		{TextUntil("ab", "cd"), []string{"cab"}, []string{"cdab", "cd"}},
		{TextNotStarting("ab", "ac"), []string{"ad", "aac"}, []string{"ab", "ac"}},
		{TextNotStarting("ab"), []string{"", "a", "aab"}, []string{"ab", "abc"}},
		{Text(), []string{"", "\x00a"}, nil},
		{Object(), []string{`{"a": [1]}`}, []string{"[]"}},
	} {
		rng := rand.New(rand.NewPCG(1, 1))
		for _, text := range c.yes {
			feed(t, rng, matcher(c.rule), text)
		}
		for _, text := range c.no {
			if matches(c.rule, text) {
				t.Errorf("%q is accepted", text)
			}
		}
		wander(t, rng, matcher(c.rule), true)
	}
	if _, err := New(Sequence(Text(), Choice()), smallVocabulary); err == nil {
		t.Error("an empty grammar is accepted")
	}
}

func TestFreeTextUntilATrigger(t *testing.T) {
	reached := false
	call := Sequence(Literal("{"), Literal("name:"), Watch(Literal("}"), func() { reached = true }))
	m := matcher(Sequence(Repeat(Sequence(TextUntil("<call>"), call), 0, Unbounded), TextWithout("<call>")))
	if m.Mask() != nil || m.Accept(controlToken) != nil {
		t.Fatal("free text is constrained")
	}
	before := m.Clone()
	for _, b := range "<call>" {
		must(0, m.Accept(b))
	}
	for _, id := range []int32{endToken, controlToken, emptyToken, 'x', -1} {
		if id >= 0 && allows(m.Mask(), id) || m.Accept(id) == nil {
			t.Errorf("token %d is allowed in a call", id)
		}
	}
	if reached || before.Mask() != nil {
		t.Error("the watched rule was reached early, or the clone moved")
	}
	feed(t, rand.New(rand.NewPCG(1, 1)), m, "{name:} and <call>{name:}")
}

func TestControlTokensAreNotText(t *testing.T) {
	m := matcher(strictSchema(`{"type":"string"}`))
	must(0, m.Accept('"'))
	if allows(m.Mask(), controlToken) || allows(m.Mask(), endToken) || !allows(m.Mask(), '<') {
		t.Error("a string may hold a control token, or not its spelling")
	}
}

func TestMasksDoNotDependOnTheCache(t *testing.T) {
	c := schemaCases()[0]
	rule := strictSchema(string(c.Schema))
	forgetful := must(New(rule, smallVocabulary))
	forgetful.cache.limit = 0
	var group sync.WaitGroup
	for _, text := range c.Valid {
		group.Go(func() {
			cached, cold := matcher(rule), forgetful.Matcher()
			for _, b := range text {
				if !slices.Equal(cached.Mask(), cold.Mask()) || cached.Accept(int32(b)) != nil || cold.Accept(int32(b)) != nil {
					t.Errorf("%s: the matchers part at %q", text, b)
					return
				}
			}
		})
	}
	group.Wait()
}

func TestAmbiguityIsBounded(t *testing.T) {
	list := `{"type":"array","items":{"$ref":"#"}}`
	if !matches(strictSchema(`{"anyOf":[`+list+","+list+"]}"), strings.Repeat("[", 40)+strings.Repeat("]", 40)) {
		t.Error("a text with 2^40 readings is refused")
	}
}
