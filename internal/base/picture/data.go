package picture

import (
	"encoding/base64"
	"errors"
	"strings"
)

// FileBytes bounds what File allocates.
func FileBytes(data string) int64 { return min(2*int64(len(data)), 3*MaxBytes) }

// File returns the bytes of a file that is given as itself, in base64, or as a data: URL.
func File(data string) ([]byte, error) {
	if formatOf(data) != nil {
		if len(data) > MaxBytes {
			return nil, errTooLarge
		}
		return []byte(data), nil
	}
	text := strings.TrimSpace(data)
	scheme, rest, found := strings.Cut(text[:min(len(text), maxURLHeader)], ":")
	if found && strings.EqualFold(scheme, "data") {
		header, _, found := strings.Cut(rest, ",")
		if !found || !strings.HasSuffix(strings.ToLower(header), "base64") {
			return nil, errors.New("is a data: URL that is not in base64")
		}
		_, text, _ = strings.Cut(text, ",")
	}
	if text == "" {
		return nil, errors.New("has no data, and files are not looked up by id: send it in base64")
	}
	file, err := decodeBase64(text)
	switch {
	case errors.Is(err, errTooLarge) || formatOf(string(file[:min(len(file), magicBytes)])) != nil:
		return file, err
	case looksLikeName(data):
		return nil, errors.New("is given by a URL or path, which is never read: send it in base64")
	default:
		return nil, errUnknownFormat
	}
}

const maxURLHeader = 256

func looksLikeName(s string) bool {
	const longestName = 4096
	return len(s) < longestName && !strings.HasPrefix(s, "data:") && !strings.ContainsAny(s, "\x00<") && strings.ContainsAny(s, ".:")
}

// decodeBase64 takes either alphabet, with or without padding and white space. After an error it returns what
// came before.
func decodeBase64(text string) ([]byte, error) {
	longest := base64.RawStdEncoding.EncodedLen(MaxBytes)
	digits := make([]byte, 0, min(len(text), longest))
	for i := range len(text) {
		c := text[i]
		switch c {
		case ' ', '\t', '\r', '\n':
			continue
		case '=':
			if strings.TrimLeft(text[i:], "= \t\r\n") == "" {
				return decodeDigits(digits)
			}
			return decodeDigits(append(digits, c))
		case '-':
			c = '+'
		case '_':
			c = '/'
		}
		if len(digits) == longest {
			return nil, errTooLarge
		}
		digits = append(digits, c)
	}
	return decodeDigits(digits)
}

func decodeDigits(digits []byte) ([]byte, error) {
	file, err := base64.RawStdEncoding.AppendDecode(nil, digits)
	if err != nil {
		return file, errors.New("is not valid base64")
	}
	return file, nil
}
