package picture

import (
	"bytes"
	"encoding/binary"
	"iter"
)

// orientation is the value of the EXIF tag, from 1 to 8.
type orientation int

func (o orientation) transposes() bool { return o >= 5 }

// steps returns where the first stored pixel lies in the upright picture of a size, and how far on lie the
// pixels to its right and below it.
func (o orientation) steps(width, height int) (origin, right, down int) {
	right, down = 1, width
	if o == 2 || o == 3 || o == 6 || o == 7 {
		origin, right = width-1, -1
	}
	if o == 3 || o == 4 || o == 7 || o == 8 {
		origin, down = origin+(height-1)*width, -width
	}
	if o.transposes() {
		right, down = down, right
	}
	return origin, right, down
}

const exifPrefix = "Exif\x00\x00"

// readOrientation looks in the first TIFF directory. Like a viewer, it ignores data that it cannot read.
func readOrientation(exif []byte) orientation {
	const tag, short, long, entryBytes = 0x0112, 3, 4, 12
	tiff := bytes.TrimPrefix(exif, []byte(exifPrefix))
	if len(tiff) < 8 {
		return 1
	}
	var order binary.ByteOrder = binary.BigEndian
	if tiff[0] == 'I' {
		order = binary.LittleEndian
	}
	at := int64(order.Uint32(tiff[4:]))
	if at+2 > int64(len(tiff)) {
		return 1
	}
	entries := tiff[at+2:]
	for range min(int(order.Uint16(tiff[at:])), len(entries)/entryBytes) {
		kind, value := order.Uint16(entries[2:]), uint32(order.Uint16(entries[8:]))
		if kind == long {
			value = order.Uint32(entries[8:])
		}
		if order.Uint16(entries) == tag && (kind == short || kind == long) && 1 <= value && value <= 8 {
			return orientation(value)
		}
		entries = entries[entryBytes:]
	}
	return 1
}

// jpegSegments yields the marker and the data of each segment before the first scan.
func jpegSegments(file []byte) iter.Seq2[byte, []byte] {
	const startOfScan, firstRestart, lastRestart = 0xda, 0xd0, 0xd7
	return func(yield func(byte, []byte) bool) {
		for rest := file[2:]; len(rest) >= 4; {
			marker, size := rest[1], int(binary.BigEndian.Uint16(rest[2:]))
			switch {
			case rest[0] != 0xff || marker == 0xff || marker == 0 || firstRestart <= marker && marker <= lastRestart:
				rest = rest[1:] // the decoder skips these too
			case marker == startOfScan || size < 2 || 2+size > len(rest) || !yield(marker, rest[4:2+size]):
				return
			default:
				rest = rest[2+size:]
			}
		}
	}
}

func jpegEXIF(file []byte) []byte {
	const app1 = 0xe1
	for marker, data := range jpegSegments(file) {
		if marker == app1 && bytes.HasPrefix(data, []byte(exifPrefix)) {
			return data
		}
	}
	return nil
}

func pngEXIF(file []byte) []byte {
	const signature, framing = 8, 12 // a chunk has a length, a name and a checksum
	for rest := file[signature:]; len(rest) >= framing; {
		size := int64(binary.BigEndian.Uint32(rest))
		if size > int64(len(rest)-framing) {
			break
		}
		if string(rest[4:8]) == "eXIf" {
			return rest[8:][:size]
		}
		rest = rest[framing+size:]
	}
	return nil
}

func webpEXIF(file []byte) []byte { return riffChunk(file[magicBytes:], "EXIF") }
