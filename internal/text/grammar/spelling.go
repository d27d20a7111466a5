package grammar

import (
	"strings"
	"unicode"
)

// The phases of spelling one character, in UTF-8 or as a JSON escape.
const (
	between int32 = iota
	tail1         // continuation bytes still to come
	tail2
	tail3
	afterE0 // lead bytes that narrow the byte after them
	afterED
	afterF0
	afterF4
	backslash
	hex4 // digits of \uXXXX still to come
	hex3
	hex2
	hex1
	afterD // \uD, which may begin a surrogate pair
	high2
	high1
	lowBackslash
	lowU
	lowD
	lowC
)

// partial is a character of which some bytes have been read. It will lie
// between first and last; after \uD it may also lie beyond U+FFFF.
type partial struct {
	phase       int32
	first, last rune
}

func span(phase int32, first rune, bits int) (partial, bool) {
	return partial{phase, first, first + 1<<bits - 1}, true
}

// spell reads one more byte of a character. base is the first of the previous
// partial. The phase that results and the validity of the byte do not depend on it.
func spell(phase int32, base rune, b byte, quoted bool) (partial, bool) {
	switch {
	case phase == between && quoted && b == '\\':
		return partial{backslash, 0, unicode.MaxRune}, true
	case phase == between && quoted && (b < ' ' || b == '"'):
		return partial{}, false
	case phase == between:
		return spellLead(rune(b))
	case phase < backslash:
		return spellTail(phase, base, rune(b))
	}
	return spellEscape(phase, base, b)
}

func spellLead(b rune) (partial, bool) {
	switch {
	case b < 0x80:
		return span(between, b, 0)
	case b < 0xC2 || b > 0xF4:
		return partial{}, false
	case b < 0xE0:
		return span(tail1, b&0x1F<<6, 6)
	case b == 0xE0:
		return partial{afterE0, 0x800, 0xFFF}, true
	case b == 0xED:
		return span(afterED, 0xD000, 11)
	case b < 0xF0:
		return span(tail2, b&0x0F<<12, 12)
	case b == 0xF0:
		return partial{afterF0, 0x10000, 0x3FFFF}, true
	case b == 0xF4:
		return span(afterF4, 0x100000, 16)
	}
	return span(tail3, b&0x07<<18, 18)
}

func spellTail(phase int32, base, b rune) (partial, bool) {
	low, high, left := rune(0x80), rune(0xBF), phase-tail1
	switch phase {
	case afterE0:
		low, left = 0xA0, 1
	case afterED:
		high, left = 0x9F, 1
	case afterF0:
		low, left = 0x90, 2
	case afterF4:
		high, left = 0x8F, 2
	}
	if b < low || b > high {
		return partial{}, false
	}
	return span(between+left, base+(b-low)<<(6*left), int(6*left))
}

func spellEscape(phase int32, base rune, b byte) (partial, bool) {
	digit := rune(strings.IndexByte("0123456789abcdefABCDEF", b))
	if digit >= 16 {
		digit -= 6
	}
	switch {
	case phase == backslash && b == 'u':
		return partial{hex4, 0, unicode.MaxRune}, true
	case phase == backslash:
		if i := strings.IndexByte(`"\/bfnrt`, b); i >= 0 {
			return span(between, rune("\"\\/\b\f\n\r\t"[i]), 0)
		}
	case phase == lowBackslash && b == '\\', phase == lowU && b == 'u', phase == lowD && digit == 0xD:
		return span(phase+1, base, 10)
	case digit < 0:
	case phase == hex4 && digit == 0xD:
		return span(afterD, 0xD000, 11)
	case phase == hex4:
		return span(hex3, digit<<12, 12)
	case phase == hex3, phase == afterD && digit < 8:
		return span(hex2, base+digit<<8, 8)
	case phase == hex2:
		return span(hex1, base+digit<<4, 4)
	case phase == hex1:
		return span(between, base+digit, 0)
	case phase == afterD && digit < 0xC:
		return span(high2, 0x10000+(digit-8)<<18, 18)
	case phase == high2:
		return span(high1, base+digit<<14, 14)
	case phase == high1:
		return span(lowBackslash, base+digit<<10, 10)
	case phase == lowC && digit >= 0xC:
		return span(hex2, base+(digit-0xC)<<8, 8)
	}
	return partial{}, false
}
