package picture

import (
	"bytes"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"image"
	"image/color"
	"image/jpeg"
	"image/png"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
)

func read(t testing.TB, path ...string) []byte {
	t.Helper()
	file, err := os.ReadFile(filepath.Join("testdata", filepath.Join(path...)))
	if err != nil {
		t.Fatal(err)
	}
	return file
}

func saved(t testing.TB) (names []string) {
	entries, err := os.ReadDir("testdata/saved")
	if err != nil || len(entries) == 0 {
		t.Fatal("no fixtures:", err)
	}
	for _, e := range entries {
		names = append(names, e.Name())
	}
	return names
}

func TestFilesDecodeAsInPillow(t *testing.T) {
	all := sha256.New()
	for _, name := range saved(t) {
		got, err := Decode(read(t, "saved", name))
		want, err2 := png.Decode(bytes.NewReader(read(t, "seen", name+".png")))
		if err != nil || err2 != nil {
			t.Fatal(name, err, err2)
		}
		if size := want.Bounds().Size(); size != image.Pt(got.Width, got.Height) {
			t.Fatalf("%s has %d×%d pixels, want %v", name, got.Width, got.Height, size)
		}
		worst, allowed := 0, 0
		if strings.HasSuffix(name, ".jpg") || strings.HasPrefix(name, "lossy") {
			allowed = 3 // the standards leave the rounding open
		}
		for i, value := range got.Pix {
			difference := int(value) - int(want.(*image.RGBA).Pix[i/3*4+i%3])
			worst = max(worst, difference, -difference)
		}
		if worst > allowed {
			t.Errorf("%s differs by up to %d", name, worst)
		}
		all.Write(got.Pix)
	}
	// Another platform, or a release of Go or of x/image, must not change a byte unnoticed.
	if got := fmt.Sprintf("%.8x", all.Sum(nil)); got != "8bbd28b57f0097c1" {
		t.Errorf("the pixels hash to %s", got)
	}
}

func encode(t *testing.T, m image.Image) []byte {
	var file bytes.Buffer
	if err := png.Encode(&file, m); err != nil {
		t.Fatal(err)
	}
	return file.Bytes()
}

func TestSixteenBitsWithAlpha(t *testing.T) {
	m := image.NewNRGBA64(image.Rect(0, 0, 1, 1))
	m.SetNRGBA64(0, 0, color.NRGBA64{0x10ff, 0x8000, 0xff00, 0x3380})
	if got, err := Decode(encode(t, m)); err != nil || !bytes.Equal(got.Pix, []byte{207, 230, 255}) {
		t.Error(got, err)
	}
}

func TestDataInEverySpelling(t *testing.T) {
	file := read(t, "saved", "420.jpg")
	text := base64.StdEncoding.EncodeToString(file)
	for i, data := range []string{
		string(file), text, "data:image/jpeg;base64," + text, " DATA:image/png;charset=utf-8;BASE64," + text + "\n",
		base64.RawURLEncoding.EncodeToString(file), text[:76] + "\r\n" + text[76:150] + " " + text[150:],
	} {
		if got, err := File(data); err != nil || !bytes.Equal(got, file) {
			t.Errorf("spelling %d: %v", i, err)
		}
	}
}

func allocated(f func()) int64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return int64(after.TotalAlloc - before.TotalAlloc)
}

func TestRefusalsNameTheirCauseAndDecodeNothing(t *testing.T) {
	small := read(t, "saved", "mode-rgb.png")
	huge := bytes.Clone(small)
	binary.BigEndian.PutUint64(huge[16:], 9000<<32|8000)
	binary.BigEndian.PutUint32(huge[29:], crc32.ChecksumIEEE(huge[12:29]))
	overflowing := read(t, "saved", "lossy-alpha.webp")
	binary.LittleEndian.PutUint32(riffChunk(overflowing[magicBytes:], "VP8 ")[6:], 16000<<16|16000)
	text := base64.StdEncoding.EncodeToString(small)
	for _, c := range [][2]string{
		{"", "no data"}, {"data:image/png;base64,", "no data"}, {"https://example.com/a.png", "URL or path"}, {"/tmp/a.png", "URL or path"},
		{"data:image/svg+xml,<svg/>", "not in base64"}, {"data:image/png;base64,AAAA", "not a PNG"}, {"BM\x00\x00.", "not a PNG"},
		{text[:40] + "!" + text[40:], "not valid base64"}, {string(small[:len(small)/2]), "incomplete PNG"}, {string(huge), "9000×8000"},
		{string(overflowing), "incomplete WebP"}, {string(small) + strings.Repeat(" ", MaxBytes), "32 MiB"},
	} {
		var err error
		bytes := allocated(func() {
			var file []byte
			file, err = File(c[0])
			if err == nil {
				_, err = Decode(file)
			}
		})
		if err == nil || !strings.Contains(err.Error(), c[1]) || bytes > 1<<20 {
			t.Errorf("%.30q: got %v after %d bytes, want %q", c[0], err, bytes, c[1])
		}
	}
}

func TestMemoryIsKnownFromTheHeader(t *testing.T) {
	area := image.Rect(0, 0, 700, 500)
	var photo bytes.Buffer
	if err := jpeg.Encode(&photo, image.NewRGBA(area), nil); err != nil {
		t.Fatal(err)
	}
	for i, file := range [][]byte{photo.Bytes(), encode(t, image.NewNRGBA(area)), encode(t, image.NewNRGBA64(area)), encode(t, image.NewGray16(area))} {
		h, err := ReadHeader(file)
		if bytes := allocated(func() { _, err = Decode(file) }); err != nil || bytes > h.PeakBytes {
			t.Errorf("file %d took %d bytes of %d: %v", i, bytes, h.PeakBytes, err)
		}
	}
	p := pattern(300, 200)
	for _, to := range [][2]int{{30, 900}, {900, 2}, {301, 201}} {
		if bytes, most := allocated(func() { p.Resize(to[0], to[1], Lanczos) }), ResizeBytes(300, 200, to[0], to[1]); bytes > most {
			t.Errorf("resizing to %v took %d bytes of %d", to, bytes, most)
		}
	}
}

func FuzzDecode(f *testing.F) {
	for _, name := range saved(f) {
		f.Add(read(f, "saved", name))
	}
	f.Fuzz(func(t *testing.T, file []byte) {
		h, err := ReadHeader(file)
		if err != nil || h.Width*h.Height > 1<<16 {
			return
		}
		if p, err := Decode(file); err == nil && (p.Width != h.Width || p.Height != h.Height) {
			t.Errorf("the header says %d×%d, and the pixels %d×%d", h.Width, h.Height, p.Width, p.Height)
		}
	})
}
