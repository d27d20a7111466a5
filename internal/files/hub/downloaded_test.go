package hub

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
)

func downloadNames(t *testing.T, c *Client) (names []string) {
	for _, d := range must(c.Downloads(t.Context())) {
		names = append(names, d.Model)
	}
	return names
}

func TestRemoveSparesSharedBlobs(t *testing.T) {
	for name, linker := range map[string]func(blob, name string) error{"symbolic links": link, "hard links": os.Link} {
		t.Run(name, func(t *testing.T) {
			h := newFakeHub(t, map[string]string{
				"m-Q4_0-00001-of-00002.gguf": "four", "m-Q4_0-00002-of-00002.gguf": "a shared part", "m-F16.gguf": "sixteen",
				"mmproj-m-F16.gguf": "a tower",
			})
			c := h.client()
			c.link = linker
			must(c.Pull(t.Context(), repo+":Q4_0"))
			half := must(c.Pull(t.Context(), repo+":F16"))
			h.publish(map[string]string{"m-Q8_0.gguf": "a shared part"})
			eight := must(c.Pull(t.Context(), repo+":Q8_0"))
			if got := downloadNames(t, c); !slices.Equal(got, []string{repo + ":F16", repo + ":Q4_0", repo + ":Q8_0"}) {
				t.Errorf("it lists %q", got)
			}

			_, err := c.Remove(t.Context(), repo)
			wantError(t, err, "add :QUANT")
			if freed := must(c.Remove(t.Context(), repo+":q4_0")); freed != int64(len("four")) {
				t.Errorf("it freed %d bytes", freed)
			}
			wantContent(t, eight, "a shared part")
			wantContent(t, half, "sixteen")
			_, err = c.Remove(t.Context(), repo+":Q4_0")
			wantError(t, err, "not downloaded")
			_, err = c.Remove(t.Context(), eight)
			wantError(t, err, "no download")

			must(c.Remove(t.Context(), repo+":Q8_0"))
			if blobs := readFolder(newRepoCache(h.cacheDir, repo).blob(file{})); len(blobs) != 2 || len(downloadNames(t, c)) != 1 {
				t.Errorf("%v are left", blobs)
			}
			must(c.Remove(t.Context(), repo))
			if isLocal(newRepoCache(h.cacheDir, repo).dir) {
				t.Error("the repository's folder is left")
			}
		})
	}
}

func TestRemoveSparesTheWeightsOfOtherPrograms(t *testing.T) {
	h := newFakeHub(t, map[string]string{configName: "{}", tokenizerName: "words", singleName: "ours", "chat_template.jinja": "hi"})
	c := h.client()
	dir := must(c.Pull(t.Context(), repo))
	theirs := filepath.Join(dir, "onnx", "model_qint8.onnx")
	if err := writeFile(theirs, []byte("theirs")); err != nil {
		t.Fatal(err)
	}
	if freed := must(c.Remove(t.Context(), repo)); freed != int64(len("ours")) || len(downloadNames(t, c)) != 0 {
		t.Errorf("it freed %d bytes, and lists %q", freed, downloadNames(t, c))
	}
	wantContent(t, theirs, "theirs")
	wantContent(t, filepath.Join(dir, tokenizerName), "words")

	must(c.Resolve(t.Context(), repo))
	if err := os.Remove(theirs); err != nil {
		t.Fatal(err)
	}
	must(c.Remove(t.Context(), repo))
	if isLocal(newRepoCache(h.cacheDir, repo).dir) {
		t.Error("the repository's folder is left")
	}
}
