package grammar

import (
	"fmt"
	"strings"
	"sync"
)

// format is the strings that a JSON Schema format allows.
type format struct {
	pattern   func() *dfa
	maxLength int32
}

const (
	leapYear = `(\d\d(0[48]|[2468][048]|[13579][26])|([02468][048]|[13579][26])00)`
	monthDay = `((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)`
	fullDate = `(\d{4}-` + monthDay + `|` + leapYear + `-02-29)`
	hourMin  = `([01]\d|2[0-3]):[0-5]\d`
	fullTime = `(` + hourMin + `:[0-5]\d(\.\d+)?([Zz]|[+-]` + hourMin + `)|23:59:60(\.\d+)?([Zz]|[+-]00:00))`

	durationTime = `T(\d+H(\d+M(\d+S)?)?|\d+M(\d+S)?|\d+S)`
	durationDate = `(\d+Y(\d+M(\d+D)?)?|\d+M(\d+D)?|\d+D)`

	octet    = `(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)`
	ipv4     = octet + `(\.` + octet + `){3}`
	hexDigit = `[0-9a-fA-F]`
	label    = `[a-zA-Z0-9]([a-zA-Z0-9-]{0,61}[a-zA-Z0-9])?`
	hostname = label + `(\.` + label + `)*`

	mailWord   = "[a-zA-Z0-9!#$%&'*+/=?^_`{|}~-]+"
	mailQuoted = `"[ !#-\[\]-~]{0,62}"`

	hostChar = `[a-zA-Z0-9._~!$&'()*+,;=-]`
	userChar = `(` + hostChar + `|:|%` + hexDigit + `{2})`
	pathChar = `(` + userChar + `|@)`
	uriPath  = `(/` + pathChar + `*)*`
	uriEnd   = `(\?(` + pathChar + `|[/?])*)?(#(` + pathChar + `|[/?])*)?`
)

var (
	ipv6      = ipv6Pattern()
	authority = `(` + userChar + `*@)?(` + hostChar + `*|\[` + ipv6 + `\])(:\d*)?`
	// The part before the @ has at most 64 characters.
	email = `(?="|[^@]{1,64}@)(` + mailWord + `(\.` + mailWord + `)*|` + mailQuoted + `)@(` + hostname + `|\[(` + ipv4 + `|IPv6:` + ipv6 + `)\])`
)

var formats = map[string]format{
	"date":      newFormat(fullDate, infinite),
	"time":      newFormat(fullTime, infinite),
	"date-time": newFormat(fullDate+`[Tt]`+fullTime, infinite),
	"duration":  newFormat(`P(`+durationDate+`(`+durationTime+`)?|`+durationTime+`|\d+W)`, infinite),
	"uuid":      newFormat(hexDigit+`{8}(-`+hexDigit+`{4}){3}-`+hexDigit+`{12}`, infinite),
	"ipv4":      newFormat(ipv4, infinite),
	"ipv6":      newFormat(ipv6, infinite),
	"uri":       newFormat(`[a-zA-Z][a-zA-Z0-9+.-]*:(//`+authority+uriPath+`|/?(`+pathChar+`+`+uriPath+`)?)`+uriEnd, infinite),
	"hostname":  newFormat(hostname+`\.?`, 253),
	"email":     newFormat(email, 254),
}

// unsupportedFormats are the other formats that JSON Schema defines. A name
// that it does not define, such as Pydantic's "path", is only a remark.
var unsupportedFormats = []string{
	"idn-email", "idn-hostname", "iri", "iri-reference", "uri-reference", "uri-template",
	"json-pointer", "relative-json-pointer", "regex",
}

func ipv6Pattern() string {
	const group = hexDigit + `{1,4}`
	upTo := func(n int) string {
		if n == 0 {
			return ""
		}
		return fmt.Sprintf(`(%s(:%s){0,%d})?`, group, group, n-1)
	}
	forms := []string{group + `(:` + group + `){7}`, `(` + group + `:){6}` + ipv4}
	for before := range 8 {
		forms = append(forms, upTo(before)+`::`+upTo(7-before))
		if before <= 5 {
			forms = append(forms, fmt.Sprintf(`%s::(%s:){0,%d}%s`, upTo(before), group, 5-before, ipv4))
		}
	}
	return `(` + strings.Join(forms, "|") + `)`
}

func newFormat(pattern string, maxLength int32) format {
	return format{builtinPattern(pattern), maxLength}
}

// builtinPattern compiles one of this package's own patterns on first use.
func builtinPattern(pattern string) func() *dfa {
	return sync.OnceValue(func() *dfa {
		return must(compileMatching(&budget{maxWork}, pattern, true))
	})
}

// must is for constant input, which the tests cover.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
