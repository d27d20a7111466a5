package grammar

import (
	"fmt"
	"strings"
	"sync"
)

// format is a subset of the strings that a JSON Schema format allows.
type format struct {
	pattern   func() *dfa
	maxLength int32
}

const (
	leapYear = `(\d\d(0[48]|[2468][048]|[13579][26])|(0[48]|[2468][048]|[13579][26])00)`
	someYear = `([1-9]\d{3}|0[1-9]\d\d|00[1-9]\d|000[1-9])`
	monthDay = `((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)`
	fullDate = `(` + someYear + `-` + monthDay + `|` + leapYear + `-02-29)`
	hourMin  = `([01]\d|2[0-3]):[0-5]\d`
	fullTime = hourMin + `:[0-5]\d(\.\d{1,9})?(Z|[+-]` + hourMin + `)`

	durationTime = `T(\d{1,9}H(\d{1,9}M(\d{1,9}S)?)?|\d{1,9}M(\d{1,9}S)?|\d{1,9}S)`
	durationDate = `(\d{1,9}Y(\d{1,9}M(\d{1,9}D)?)?|\d{1,9}M(\d{1,9}D)?|\d{1,9}D)`

	octet    = `(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)`
	hexDigit = `[0-9a-fA-F]`
	label    = `[a-zA-Z0-9]([a-zA-Z0-9-]*[a-zA-Z0-9])?`
	hostname = label + `(\.` + label + `)*`
	mailWord = `[a-zA-Z0-9_%+'-]+`

	pathChar = `([a-zA-Z0-9._~!$&'()*+,;=:@-]|%` + hexDigit + `{2})`
	uriPath  = `(/` + pathChar + `*)*`
	uriEnd   = `(\?(` + pathChar + `|[/?])*)?(#(` + pathChar + `|[/?])*)?`
	uri      = `[a-zA-Z][a-zA-Z0-9+.-]*:(//(` + hostname + `(:\d{1,5})?)?` + uriPath + `|/?` + pathChar + `+` + uriPath + `)` + uriEnd
)

var formats = map[string]format{
	"date":      newFormat(fullDate, infinite),
	"time":      newFormat(fullTime, infinite),
	"date-time": newFormat(fullDate+`T`+fullTime, infinite),
	"duration":  newFormat(`P(`+durationDate+`(`+durationTime+`)?|`+durationTime+`|\d{1,9}W)`, infinite),
	"uuid":      newFormat(hexDigit+`{8}(-`+hexDigit+`{4}){3}-`+hexDigit+`{12}`, infinite),
	"ipv4":      newFormat(octet+`(\.`+octet+`){3}`, infinite),
	"ipv6":      newFormat(ipv6Pattern(), infinite),
	"uri":       newFormat(uri, infinite),
	// These lengths keep each label, and the part before @, within its own limit.
	"hostname": newFormat(hostname, 63),
	"email":    newFormat(mailWord+`(\.`+mailWord+`)*@`+label+`(\.`+label+`)+`, 64),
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
	forms := []string{group + `(:` + group + `){7}`}
	for before := range 8 {
		forms = append(forms, upTo(before)+`::`+upTo(7-before))
	}
	return strings.Join(forms, "|")
}

func newFormat(pattern string, maxLength int32) format {
	return format{builtinPattern(pattern), maxLength}
}

// builtinPattern compiles one of this package's own patterns on first use.
func builtinPattern(pattern string) func() *dfa {
	return sync.OnceValue(func() *dfa {
		return must(compileRegular(&budget{maxWork}, pattern, true))
	})
}

// must is for constant input, which the tests cover.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
