package hub

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

func isLocal(model string) bool {
	_, err := os.Stat(model)
	return err == nil
}

// localModel returns the GGUF file of a folder that holds no other model, and any other path as it is.
func localModel(path string) (string, error) {
	files := readFolder(path)
	if slices.ContainsFunc(files, func(f file) bool { return strings.HasSuffix(f.Path, ".safetensors") }) {
		return path, nil
	}
	var names []string
	for _, v := range files.variants() {
		if v.Quant != "" {
			names = append(names, v.firstFile())
		}
	}
	if len(names) == 0 { // of a set with parts missing, whoever opens the first can name them
		for _, f := range files {
			if strings.Contains(f.Path, "-00001-of-") && strings.HasSuffix(f.Path, ggufSuffix) {
				names = append(names, f.Path)
			}
		}
	}
	switch len(names) {
	case 0:
		return path, nil
	case 1:
		return filepath.Join(path, names[0]), nil
	}
	return "", fmt.Errorf("%s holds several models; name one of its files: %s", path, strings.Join(names, ", "))
}

// readFolder lists the files at the top of a folder, and nothing for any other path.
func readFolder(dir string) (files listing) {
	entries, _ := os.ReadDir(dir) // whoever opens the path reports what is wrong with it
	for _, entry := range entries {
		// macOS leaves a hidden twin of each file on other systems' disks.
		if size := sizeOf(filepath.Join(dir, entry.Name())); size >= 0 && !strings.HasPrefix(entry.Name(), "._") {
			files = append(files, file{Path: entry.Name(), Size: size})
		}
	}
	return files
}
