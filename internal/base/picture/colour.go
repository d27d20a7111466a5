package picture

import (
	"image"
	"image/color"
)

// pixelsOf returns a reader of straight, not premultiplied, colours. Of 16 bits it takes the high 8.
func pixelsOf(decoded image.Image) func(x, y int) color.NRGBA {
	switch m := decoded.(type) {
	case *image.NRGBA:
		return m.NRGBAAt
	case *image.RGBA: // the decoders use it for opaque pictures only
		return func(x, y int) color.NRGBA { return color.NRGBA(m.RGBAAt(x, y)) }
	case *image.Paletted:
		var palette [256]color.NRGBA
		for i, c := range m.Palette {
			palette[i] = color.NRGBAModel.Convert(c).(color.NRGBA)
		}
		return func(x, y int) color.NRGBA { return palette[m.ColorIndexAt(x, y)] }
	case *image.YCbCr:
		return func(x, y int) color.NRGBA {
			cb, cr := chromaAt(m, x, y)
			r, g, b := color.YCbCrToRGB(m.Y[m.YOffset(x, y)], cb, cr)
			return color.NRGBA{r, g, b, 0xff}
		}
	case webpFrame:
		return m.pixels()
	case *image.NRGBA64:
		return func(x, y int) color.NRGBA { return highBytes(m.NRGBA64At(x, y)) }
	default: // grey, CMYK and 16-bit RGB, which are opaque
		wide := m.(image.RGBA64Image)
		return func(x, y int) color.NRGBA { return highBytes(color.NRGBA64(wide.RGBA64At(x, y))) }
	}
}

func highBytes(c color.NRGBA64) color.NRGBA {
	return color.NRGBA{uint8(c.R >> 8), uint8(c.G >> 8), uint8(c.B >> 8), uint8(c.A >> 8)}
}

// chromaAt interpolates colour that is stored at half the width or height, as libjpeg and libwebp do. Repeating
// it would fringe coloured text.
func chromaAt(m *image.YCbCr, x, y int) (cb, cr uint8) {
	nextX, nextY := x, y
	ratio := m.SubsampleRatio
	if ratio == image.YCbCrSubsampleRatio420 || ratio == image.YCbCrSubsampleRatio422 {
		nextX = neighbour(x, m.Rect.Max.X)
	}
	if ratio == image.YCbCrSubsampleRatio420 || ratio == image.YCbCrSubsampleRatio440 {
		nextY = neighbour(y, m.Rect.Max.Y)
	}
	own, beside, above, corner := m.COffset(x, y), m.COffset(nextX, y), m.COffset(x, nextY), m.COffset(nextX, nextY)
	blend := func(plane []byte) uint8 {
		return uint8((9*int(plane[own]) + 3*int(plane[beside]) + 3*int(plane[above]) + int(plane[corner]) + 8) >> 4)
	}
	return blend(m.Cb), blend(m.Cr)
}

// neighbour is the adjacent pixel that has another sample of colour, if there is one.
func neighbour(at, size int) int { return min(max(at-1+2*(at&1), 0), size-1) }
