package idem_test

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/idem-llm/idem"
	"github.com/idem-llm/idem/internal/model/modeltest"
)

// numberKey finds the keys of a GGUF's 32-bit integers and floats, and so the place of each value.
var numberKey = regexp.MustCompile(`[a-z0-9_]{2,}\.[a-z0-9_.]{3,}[\x04\x05\x06]\x00\x00\x00`)

// FuzzSettingOfAModel changes one number in a file and goes on to run the model, which random changes to
// a file's bytes seldom get to.
func FuzzSettingOfAModel(f *testing.F) {
	var files [][]byte
	var keys [][][]int
	for i, fixture := range append(modeltest.Fixtures(), modeltest.Bonsai) {
		data, err := os.ReadFile(fixture.GGUF())
		if err != nil {
			f.Fatal(err)
		}
		files, keys = append(files, data), append(keys, numberKey.FindAllIndex(data[:min(len(data), 1<<15)], -1))
		f.Add(uint8(i), uint8(i), uint32(1)<<i, uint8(0))
	}
	path := filepath.Join(f.TempDir(), "changed.gguf")
	f.Fuzz(func(t *testing.T, file, key uint8, value uint32, shift uint8) {
		i := int(file) % len(files)
		data, place := slices.Clone(files[i]), keys[i][int(key)%len(keys[i])]
		value <<= shift % 32 // the fuzzer changes an integer only by little
		binary.LittleEndian.PutUint32(data[place[1]:], value)
		if err := os.WriteFile(path, data, 0o600); err != nil {
			t.Fatal(err)
		}
		t.Logf("file %d, %s = %d", i, data[place[0]:place[1]-4], value)
		model, err := idem.Load(t.Context(), path, idem.Options{Threads: 1, Chunk: 16, Context: 64, Memory: 256 << 20, CacheDisk: -1})
		if err != nil {
			if strings.Contains(err.Error(), "\n") {
				t.Errorf("the refusal is not one line: %q", err)
			}
			return
		}
		defer model.Close()
		stream, err := model.Generate(t.Context(), model.Tokenize("0123456789 0123456789", true), idem.Settings{MaxTokens: 2})
		if err == nil {
			_, err = stream.Wait()
		}
		if err != nil && !strings.Contains(err.Error(), "finite") {
			t.Errorf("the model loads, but cannot run: %v", err)
		}
	})
}
