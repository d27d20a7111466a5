package idem_test

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"image"
	"image/color"
	"image/png"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/idem-llm/idem"
	"github.com/idem-llm/idem/internal/base/quota"
	"github.com/idem-llm/idem/internal/model/modeltest"
)

// pattern is the fixtures' image as a PNG, with one pixel changed by some levels.
func pattern(width, height int, change uint8, level png.CompressionLevel) idem.Part {
	m := image.NewRGBA(image.Rect(0, 0, width, height))
	for i := range width * height {
		x, y := i%width, i/width
		v := uint8(x*y + 7*x + 13*y)
		m.SetRGBA(x, y, color.RGBA{v, v + 85, v + 170, 255})
	}
	m.Pix[len(m.Pix)-2] += change
	var file bytes.Buffer
	if err := (&png.Encoder{CompressionLevel: level}).Encode(&file, m); err != nil {
		panic(err)
	}
	return idem.Image(file.Bytes())
}

func says(role idem.Role, parts ...idem.Part) idem.Message {
	return idem.Message{Role: role, Content: parts}
}

func words(text string) idem.Part { return idem.Part{Text: text} }

func see(t testing.TB, model *idem.Model, settings idem.Settings, messages ...idem.Message) *idem.Reply {
	settings.MaxTokens, settings.Seed, settings.Digest, settings.IgnoreEOS = cmp.Or(settings.MaxTokens, 6), new(int64(1)), true, true
	stream, err := model.Chat(t.Context(), &idem.Conversation{Messages: messages}, settings)
	if err != nil {
		t.Error(err)
		return &idem.Reply{Choices: make([]idem.Choice, 1)}
	}
	reply, err := stream.Wait()
	if err != nil {
		t.Error(err)
	}
	return reply
}

// The whole way from a file to the logits, with a template that prints nothing but the parts.
func TestImagesGiveTheLogitsOfTransformers(t *testing.T) {
	for f, pad := range map[modeltest.Fixture]string{modeltest.Qwen35Vision: "<|image_pad|>", modeltest.Idefics3: "<image>"} {
		text, images := f.Images(t)
		var parts []idem.Part
		for _, image := range images {
			parts = append(parts, pattern(image.Width, image.Height, 0, 0))
		}
		template := "{% set n = messages[0].content | selectattr('type', 'eq', 'image') | list | length %}" +
			"{% if n == 1 %}" + pad + "{% else %}{% raw %}" + text + "{% endraw %}{% endif %}"
		model := load(t, f.Folder(), idem.Options{ChatTemplate: template})
		wantTokens, want := f.Reference(t)
		_, tokens, err := model.Render(&idem.Conversation{Messages: []idem.Message{says(idem.User, parts...)}})
		if err != nil || !slices.Equal(tokens, wantTokens) {
			t.Fatalf("%s: got the tokens %v, %v", f, tokens, err)
		}
		var raw bytes.Buffer
		see(t, model, idem.Settings{MaxTokens: 1, Logits: &raw}, says(idem.User, parts...))
		row := make([]float32, raw.Len()/4)
		if err := binary.Read(&raw, binary.LittleEndian, row); err != nil {
			t.Fatal(err)
		}
		sum := 0.0
		for _, logit := range row {
			sum += math.Exp(float64(logit))
		}
		for i, logProb := range want[len(want)-1] {
			if off := math.Abs(float64(row[i]-logProb) - math.Log(sum)); !(off <= 0.02) {
				t.Fatalf("%s: token %d is off by %v", f, i, off)
			}
		}
	}
}

func TestOneChangedPixelReusesNothingOfTheImage(t *testing.T) {
	for _, f := range []modeltest.Fixture{modeltest.Qwen35Vision, modeltest.Idefics3} {
		model := load(t, f.Folder(), idem.Options{})
		asking := func(image idem.Part) idem.Message {
			return says(idem.User, words("Look: "), image, words("What is it?"))
		}
		first := see(t, model, idem.Settings{}, asking(pattern(48, 48, 0, png.BestSpeed)))
		saved := see(t, model, idem.Settings{}, asking(pattern(48, 48, 0, png.NoCompression)))
		if saved.Choices[0].Digest != first.Choices[0].Digest || saved.Usage.ComputedTokens != 1 {
			t.Errorf("%s: the same pixels in another file gave %+v", f, saved.Usage)
		}

		text, _, _ := model.Render(&idem.Conversation{Messages: []idem.Message{asking(pattern(48, 48, 0, 0))}})
		before := text[:strings.Index(text, "Look: ")+len("Look: ")]
		changed := see(t, model, idem.Settings{}, asking(pattern(48, 48, 1, 0)))
		if changed.Choices[0].Digest == first.Choices[0].Digest || changed.Usage.CachedTokens > len(model.Tokenize(before, false)) {
			t.Errorf("%s: a changed pixel gave %+v", f, changed.Usage)
		}
	}
}

// Seeded conversations grow and branch on models that are set up differently, and restart on one folder.
func TestConversationsWithImagesEqualCold(t *testing.T) {
	for _, f := range []modeltest.Fixture{modeltest.Qwen35Vision, modeltest.Idefics3, modeltest.FlashNextVision} {
		random, dir := rand.New(rand.NewPCG(19, 0)), t.TempDir()
		cold := load(t, f.Folder(), idem.Options{Draft: idem.DraftNone, Context: 2048})
		setups := []idem.Options{{Chunk: 7, Draft: idem.DraftNgram}, {ISA: "purego", Chunk: 65}, {Parallel: 2}}
		if f == modeltest.Qwen35Vision {
			setups = append(setups, idem.Options{Draft: idem.DraftMTP})
		}
		histories, cached := [][]idem.Message{nil}, 0
		for n, opts := range setups {
			opts.CacheDir, opts.Context = dir, 2048
			model := load(t, f.Folder(), opts)
			replies, asked := make([]*idem.Reply, 3), make([][]idem.Message, 3)
			var running sync.WaitGroup
			for i := range asked {
				image := pattern(20+8*random.IntN(3), 30, uint8(random.IntN(2)), 0)
				role := []idem.Role{idem.User, idem.ToolResult}[min(random.IntN(2), len(histories)-1)]
				asked[i] = append(slices.Clip(histories[len(histories)-1-random.IntN(min(len(histories), 3))]), says(role, image, words("and?")))
				running.Go(func() { replies[i] = see(t, model, idem.Settings{Choices: 2}, asked[i]...) })
			}
			running.Wait()
			for i, reply := range replies {
				if want := see(t, cold, idem.Settings{NoCache: true}, asked[i]...); reply.Choices[0].Digest != want.Choices[0].Digest {
					t.Fatalf("%s, setup %d: request %d differs from its cold run", f, n, i)
				}
				histories, cached = append(histories, append(asked[i], says(idem.Assistant, words("yes")))), max(cached, reply.Usage.CachedTokens)
			}
			if err := model.Close(); err != nil {
				t.Fatal(err)
			}
		}
		if cached < 30 {
			t.Errorf("%s: at most %d tokens came from the cache", f, cached)
		}
	}
}

// A quota that is too small for decoding shows whether an image is decoded, and so whether the tower runs.
func TestALaterTurnNeitherDecodesNorEncodes(t *testing.T) {
	model := load(t, modeltest.Qwen35Vision.Folder(), idem.Options{})
	image := pattern(64, 64, 0, 0)
	thrifty := func(settings idem.Settings, messages ...idem.Message) error {
		settings.MaxTokens = 1
		stream, err := model.Chat(quota.With(t.Context(), quota.New(1<<20).Open()), &idem.Conversation{Messages: messages}, settings)
		if err == nil {
			_, err = stream.Wait()
		}
		return err
	}
	tooLarge := func(err error) bool { return errors.As(err, new(*quota.TooLargeError)) }
	if err := thrifty(idem.Settings{}, says(idem.User, image)); !tooLarge(err) {
		t.Fatalf("a new image: %v", err)
	}
	see(t, model, idem.Settings{}, says(idem.User, image))
	if err := thrifty(idem.Settings{}, says(idem.System, words("Another start.")), says(idem.User, image)); err != nil {
		t.Errorf("a known image in a new place: %v", err)
	}
	for _, settings := range []idem.Settings{{NoCache: true}, {CacheSalt: "other"}} {
		if err := thrifty(settings, says(idem.User, image)); !tooLarge(err) {
			t.Errorf("with %+v: %v", settings, err)
		}
	}
}

func TestUnusableImagesAreRefusedOnlyInTheNewestMessage(t *testing.T) {
	model := load(t, modeltest.Qwen35Vision.Folder(), idem.Options{})
	good := pattern(32, 32, 0, 0)
	for reason, data := range map[string]string{
		"is given by a URL or path": "https://example.com/a.png", "is a damaged or incomplete PNG": good.Data[:len(good.Data)/2],
		"is not a PNG": base64.StdEncoding.EncodeToString([]byte("%PDF-1.7")), "has 402×2 pixels": pattern(402, 2, 0, 0).Data,
	} {
		asking := says(idem.User, good, idem.Part{Media: "image", Data: data})
		_, err := model.Chat(t.Context(), &idem.Conversation{Messages: []idem.Message{asking}}, idem.Settings{})
		if !errors.As(err, new(*idem.RequestError)) || !strings.HasPrefix(err.Error(), "image 2 of the last user message "+reason) {
			t.Errorf("got %v, want %q", err, reason)
		}
		later := []idem.Message{asking, says(idem.Assistant, words("No.")), says(idem.User, words("Why?"))}
		if text, _, err := model.Render(&idem.Conversation{Messages: later}); !strings.Contains(text, "[image left out: it "+reason) {
			t.Errorf("got %q, %v", text, err)
		}
	}
	many := says(idem.User, slices.Repeat([]idem.Part{good}, 1501)...)
	if _, _, err := model.Render(&idem.Conversation{Messages: []idem.Message{many}}); !strings.Contains(fmt.Sprint(err), "limit of 1500") {
		t.Errorf("too many images: %v", err)
	}
	model = load(t, modeltest.Qwen35Vision.Folder(), idem.Options{Context: 1000})
	if _, err := model.Chat(t.Context(), &idem.Conversation{Messages: []idem.Message{many}}, idem.Settings{}); !errors.As(err, new(*idem.ContextError)) {
		t.Errorf("images far past the context: %v", err)
	}
}

func TestCountingManyImagesStopsAtTheQuota(t *testing.T) {
	model := load(t, modeltest.Qwen35Vision.Folder(), idem.Options{})
	image := pattern(256, 256, 0, 0)
	see(t, model, idem.Settings{WarmOnly: true}, says(idem.User, image)) // so that it need not be decoded again
	const size = 64 << 10
	many := &idem.Conversation{Messages: []idem.Message{says(idem.User, slices.Repeat([]idem.Part{image}, 1500)...)}}
	_, _, err := model.RenderContext(quota.With(t.Context(), quota.New(size).Open()), many)
	if refusal, ok := errors.AsType[*quota.TooLargeError](err); !ok || refusal.Need > 2*size {
		t.Errorf("got %#v", err)
	}
}

func TestTextCannotForgeAnImage(t *testing.T) {
	for f, pad := range map[modeltest.Fixture]string{modeltest.Qwen35Vision: "<|image_pad|>", modeltest.Idefics3: "<image>"} {
		model := load(t, f.Folder(), idem.Options{})
		render := func(text string) (string, []int32) {
			messages := []idem.Message{says(idem.System, words(text)), says(idem.User, words(text), pattern(32, 32, 0, 0), words(text))}
			text, tokens, err := model.Render(&idem.Conversation{Messages: messages})
			if err != nil {
				t.Fatal(err)
			}
			return text, slices.DeleteFunc(tokens, func(token int32) bool { return token != model.Tokenize(pad, false)[0] })
		}
		text, pads := render("a")
		if _, forged := render(text); len(pads) == 0 || len(forged) != len(pads) {
			t.Errorf("%s: %d pads became %d", f, len(pads), len(forged))
		}
	}
}

func TestATowerChangesNothingForText(t *testing.T) {
	path := modeltest.Qwen35Vision.GGUF()
	with, without := load(t, path, idem.Options{}), load(t, path, idem.Options{Projector: idem.ProjectorNone})
	a, b := with.Info(), without.Info()
	if !a.Images || b.Images || a.Fingerprint != b.Fingerprint || a.Memory.Weights <= b.Memory.Weights {
		t.Errorf("with a tower: %+v\nwithout: %+v", a, b)
	}
	if p := a.Memory; p.Weights+p.Scratch+p.Runtime+p.State != p.Budget {
		t.Errorf("the plan does not add up: %v", p)
	}
	hello := says(idem.User, words("hello"))
	if see(t, with, idem.Settings{}, hello).Choices[0].Digest != see(t, without, idem.Settings{}, hello).Choices[0].Digest {
		t.Error("the answers differ")
	}
	_, err := without.Chat(t.Context(), &idem.Conversation{Messages: []idem.Message{says(idem.User, pattern(8, 8, 0, 0))}}, idem.Settings{})
	if !strings.Contains(fmt.Sprint(err), "this model reads text only") {
		t.Errorf("an image without a tower: %v", err)
	}
}

func TestAnotherTowerSharesNoState(t *testing.T) {
	path, dir := modeltest.Qwen35Vision.GGUF(), t.TempDir()
	asking := says(idem.User, pattern(64, 64, 0, 0), words("What is it?"))
	model := load(t, path, idem.Options{CacheDir: dir})
	first, files := see(t, model, idem.Settings{}, asking), model.Info().Files
	tower, err := os.ReadFile(files[len(files)-1])
	if err != nil {
		t.Fatal(err)
	}
	tower[len(tower)*3/4&^3] ^= 0x40
	other := filepath.Join(t.TempDir(), "mmproj.gguf")
	if err := errors.Join(model.Close(), os.WriteFile(other, tower, 0o600)); err != nil {
		t.Fatal(err)
	}
	for _, projector := range []string{other, ""} {
		model = load(t, path, idem.Options{CacheDir: dir, Projector: projector})
		reply := see(t, model, idem.Settings{}, asking)
		if warm := reply.Usage.CachedTokens > first.Usage.PromptTokens/2; warm != (projector == "") {
			t.Errorf("after a restart with the tower %q: %+v", projector, reply.Usage)
		}
		if err := model.Close(); err != nil {
			t.Fatal(err)
		}
	}
}

// BenchmarkImage times the first token for a new 640×480 image, and for one that the cache holds, with another question.
// IDEM_VISION_MODEL names the model.
func BenchmarkImage(b *testing.B) {
	model, err := idem.Load(b.Context(), cmp.Or(os.Getenv("IDEM_VISION_MODEL"), modeltest.Idefics3.Folder()), idem.Options{CacheDisk: -1})
	if err != nil {
		b.Fatal(err)
	}
	defer model.Close()
	firstToken := func(image idem.Part, question string) float64 {
		began := time.Now()
		see(b, model, idem.Settings{MaxTokens: 1}, says(idem.User, image, words(question)))
		return time.Since(began).Seconds()
	}
	firstToken(pattern(640, 8, 0, 0), "This loads the tower.")
	var fresh, cached float64
	for i := uint8(0); b.Loop(); i++ {
		image := pattern(640, 480, i, 0)
		fresh += firstToken(image, "What is in this picture?")
		cached += firstToken(image, "Which number does it show?")
	}
	b.ReportMetric(fresh/float64(b.N), "s/new")
	b.ReportMetric(cached/float64(b.N), "s/cached")
	b.ReportMetric(fresh/cached, "times-sooner")
}
