// Package picture turns image files into the pixels that a vision tower reads. Every result is the same on
// every platform.
package picture

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"image"
	"image/color"
	"image/gif"
	"image/jpeg"
	"image/png"
	"io"

	"golang.org/x/image/webp"
)

// The limits on one image.
const (
	MaxBytes  = 32 << 20
	MaxPixels = 1 << 26
)

// RGB is an upright, opaque picture.
type RGB struct {
	Width, Height int
	Pix           []byte // interleaved, row by row
}

func newRGB(width, height int) *RGB { return &RGB{width, height, make([]byte, 3*width*height)} }

func (p *RGB) row(y int) []byte { return p.Pix[3*p.Width*y:][:3*p.Width] }

// Digest identifies the size and the pixels.
func (p *RGB) Digest() (digest [sha256.Size]byte) {
	h := sha256.New()
	h.Write(binary.LittleEndian.AppendUint64(nil, uint64(p.Width)<<32|uint64(p.Height)))
	h.Write(p.Pix)
	h.Sum(digest[:0])
	return digest
}

type format struct {
	name   string
	magic  string // '?' is any byte
	config func(io.Reader) (image.Config, error)
	decode func(file []byte) (image.Image, error)
	// bytesPerPixel bounds what decode holds.
	bytesPerPixel func(file []byte, colours color.Model) int64
	exif          func(file []byte) []byte
}

// These are not looked up in package image, to which a program may have added others.
var formats = []*format{
	{"PNG", "\x89PNG\r\n\x1a\n", png.DecodeConfig, fromBytes(png.Decode), pngBytesPerPixel, pngEXIF},
	{"JPEG", "\xff\xd8\xff", jpeg.DecodeConfig, fromBytes(jpeg.Decode), jpegBytesPerPixel, jpegEXIF},
	{"GIF", "GIF8?a", gif.DecodeConfig, fromBytes(gif.Decode), func([]byte, color.Model) int64 { return 2 }, func([]byte) []byte { return nil }},
	{"WebP", "RIFF????WEBP", webp.DecodeConfig, decodeWebP, func([]byte, color.Model) int64 { return 10 }, webpEXIF},
}

func fromBytes(decode func(io.Reader) (image.Image, error)) func([]byte) (image.Image, error) {
	return func(file []byte) (image.Image, error) { return decode(bytes.NewReader(file)) }
}

func formatOf(start string) *format {
next:
	for _, f := range formats {
		for i := range len(f.magic) {
			if i == len(start) || f.magic[i] != '?' && f.magic[i] != start[i] {
				continue next
			}
		}
		return f
	}
	return nil
}

const magicBytes = 12

// Header is what a file says of itself before it is decoded.
type Header struct {
	Width, Height int   // once it is upright
	PeakBytes     int64 // bounds the memory that Decode holds, its result included

	format      *format
	orientation orientation
}

// ReadHeader checks a file against the limits. Errors of this package complete the words "the image".
func ReadHeader(file []byte) (Header, error) {
	if len(file) > MaxBytes {
		return Header{}, errTooLarge
	}
	f := formatOf(string(file[:min(len(file), magicBytes)]))
	if f == nil {
		return Header{}, errUnknownFormat
	}
	c, err := f.config(bytes.NewReader(file))
	switch pixels := int64(c.Width) * int64(c.Height); {
	case err != nil:
		return Header{}, f.unreadable(err)
	case c.Width < 1 || c.Height < 1:
		return Header{}, errors.New("has no pixels")
	case pixels > MaxPixels:
		return Header{}, fmt.Errorf("has %d×%d pixels, and the limit is %d in all", c.Width, c.Height, MaxPixels)
	}
	h := Header{Width: c.Width, Height: c.Height, format: f, orientation: readOrientation(f.exif(file))}
	// Decoders pad to whole blocks, have tables, and copy some chunks.
	const block, tables = 32, 1 << 20
	h.PeakBytes = int64(c.Width+block)*int64(c.Height+block)*(f.bytesPerPixel(file, c.ColorModel)+3) + int64(len(file)) + tables
	if h.orientation.transposes() {
		h.Width, h.Height = h.Height, h.Width
	}
	return h, nil
}

var (
	errTooLarge      = fmt.Errorf("is larger than the limit of %d MiB", MaxBytes>>20)
	errUnknownFormat = errors.New("is not a PNG, JPEG, WebP or GIF file")
)

// The decoder's own words stay out: the reason may be part of a prompt, which must not change with Go's version.
func (f *format) unreadable(cause error) error {
	if errors.As(cause, new(jpeg.UnsupportedError)) || errors.As(cause, new(png.UnsupportedError)) {
		return fmt.Errorf("is a kind of %s file that is not supported", f.name)
	}
	return fmt.Errorf("is a damaged or incomplete %s file", f.name)
}

// Decode returns a file's first frame, turned as its EXIF data says, and laid over white.
func Decode(file []byte) (*RGB, error) {
	h, err := ReadHeader(file)
	if err != nil {
		return nil, err
	}
	decoded, err := h.format.decode(file)
	if err != nil {
		return nil, h.format.unreadable(err)
	}
	out := newRGB(h.Width, h.Height)
	stored := image.Rect(0, 0, h.Width, h.Height)
	if h.orientation.transposes() {
		stored = image.Rect(0, 0, h.Height, h.Width)
	}
	frame := decoded.Bounds()
	if !frame.In(stored) {
		return nil, h.format.unreadable(nil)
	}
	if frame != stored { // an animation's first frame need not fill it
		for i := range out.Pix {
			out.Pix[i] = 0xff
		}
	}
	pixel := pixelsOf(decoded)
	origin, right, down := h.orientation.steps(out.Width, out.Height)
	for y := frame.Min.Y; y < frame.Max.Y; y++ {
		for x := frame.Min.X; x < frame.Max.X; x++ {
			c, to := pixel(x, y), out.Pix[3*(origin+x*right+y*down):]
			to[0], to[1], to[2] = overWhite(c.R, c.A), overWhite(c.G, c.A), overWhite(c.B, c.A)
		}
	}
	return out, nil
}

func overWhite(value, alpha uint8) uint8 {
	return uint8((uint32(value)*uint32(alpha) + 255*uint32(255-alpha) + 127) / 255)
}

func pngBytesPerPixel(file []byte, _ color.Model) int64 {
	const depth, interlace = 24, 28
	size := int64(4)
	if file[depth] == 16 {
		size = 8
	}
	if file[interlace] != 0 {
		size *= 2
	}
	return size
}

func jpegBytesPerPixel(file []byte, colours color.Model) int64 {
	const progressiveFrame = 0xc2
	var channels, converted int64 = 4, 4
	if colours == color.YCbCrModel {
		channels, converted = 3, 0
	}
	for marker := range jpegSegments(file) {
		if marker == progressiveFrame {
			return 5*channels + converted // every coefficient is held too, as an int32
		}
	}
	return channels + converted
}
