package picture

import (
	"bytes"
	"encoding/binary"
	"errors"
	"image"
	"image/color"
	"io"

	"golang.org/x/image/webp"
)

// webpFrame is a WebP picture at its place on the canvas.
type webpFrame struct {
	image.Image
	at image.Point
}

func (f webpFrame) Bounds() image.Rectangle { return f.Image.Bounds().Add(f.at) }

func decodeWebP(file []byte) (image.Image, error) {
	canvas, err := webp.DecodeConfig(bytes.NewReader(file))
	if err != nil {
		return nil, err
	}
	var frame webpFrame
	chunks := file[magicBytes:]
	if animation := riffChunk(chunks, "ANMF"); len(animation) >= frameHeaderBytes {
		frame.at, chunks = image.Pt(2*uint24(animation), 2*uint24(animation[3:])), animation[frameHeaderBytes:]
	}
	// The limits were judged from the canvas, but the decoder allocates what the frame says.
	still, size, err := stillWebP(chunks)
	if err != nil {
		return nil, err
	}
	if size.Width > canvas.Width || size.Height > canvas.Height {
		return nil, errors.New("the frame is larger than its canvas")
	}
	frame.Image, err = webp.Decode(still)
	return frame, err
}

const frameHeaderBytes = 16

func uint24(b []byte) int { return int(b[0]) | int(b[1])<<8 | int(b[2])<<16 }

// stillWebP makes a file of one frame's chunks, since the decoder takes no animation.
func stillWebP(chunks []byte) (io.Reader, image.Config, error) {
	pixels := chunk{"VP8L", riffChunk(chunks, "VP8L")}
	if pixels.data == nil {
		pixels = chunk{"VP8 ", riffChunk(chunks, "VP8 ")}
	}
	size, err := webp.DecodeConfig(riff(pixels))
	alpha := chunk{"ALPH", riffChunk(chunks, "ALPH")}
	if err != nil || alpha.data == nil || pixels.name == "VP8L" {
		return riff(pixels), size, err
	}
	const hasAlpha = 1 << 4
	w, h := size.Width-1, size.Height-1
	header := chunk{"VP8X", []byte{hasAlpha, 0, 0, 0, byte(w), byte(w >> 8), 0, byte(h), byte(h >> 8), 0}}
	return riff(header, alpha, pixels), size, nil
}

type chunk struct {
	name string
	data []byte
}

func riff(chunks ...chunk) io.Reader {
	header := func(name string, size int) []byte {
		return binary.LittleEndian.AppendUint32([]byte(name), uint32(size))
	}
	parts, size := []io.Reader{nil}, len("WEBP")
	for _, c := range chunks {
		padding := make([]byte, len(c.data)&1)
		parts = append(parts, bytes.NewReader(header(c.name, len(c.data))), bytes.NewReader(c.data), bytes.NewReader(padding))
		size += 8 + len(c.data) + len(padding)
	}
	parts[0] = bytes.NewReader(append(header("RIFF", size), "WEBP"...))
	return io.MultiReader(parts...)
}

// riffChunk returns the data of the first whole chunk of a name, or nil.
func riffChunk(chunks []byte, name string) []byte {
	for len(chunks) >= 8 {
		size := int64(binary.LittleEndian.Uint32(chunks[4:]))
		if size > int64(len(chunks)-8) {
			break
		}
		if string(chunks[:4]) == name {
			return chunks[8:][:size]
		}
		chunks = chunks[min(8+size+size&1, int64(len(chunks))):]
	}
	return nil
}

func (f webpFrame) pixels() func(x, y int) color.NRGBA {
	var pixel func(x, y int) color.NRGBA
	switch m := f.Image.(type) {
	case *image.YCbCr:
		pixel = func(x, y int) color.NRGBA { return videoColour(m, x, y, 0xff) }
	case *image.NYCbCrA:
		pixel = func(x, y int) color.NRGBA { return videoColour(&m.YCbCr, x, y, m.A[m.AOffset(x, y)]) }
	default:
		pixel = pixelsOf(m)
	}
	return func(x, y int) color.NRGBA { return pixel(x-f.at.X, y-f.at.Y) }
}

// videoColour converts by BT.601, in whose range black is 16 and white is 235. Package image assumes 0 and 255.
func videoColour(m *image.YCbCr, x, y int, alpha uint8) color.NRGBA {
	cb, cr := chromaAt(m, x, y)
	luma, u, v := 76309*(int32(m.Y[m.YOffset(x, y)])-16)+1<<15, int32(cb)-128, int32(cr)-128
	return color.NRGBA{clamp((luma + 104597*v) >> 16), clamp((luma - 25675*u - 53279*v) >> 16), clamp((luma + 132201*u) >> 16), alpha}
}

func clamp(v int32) uint8 { return uint8(min(max(v, 0), 0xff)) }
