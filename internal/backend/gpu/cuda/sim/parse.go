package sim

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// module is one parsed kernel. Its operands are numbers in three files of registers, which hold its constants too.
type module struct {
	text, name  string
	maxThreads  int
	sharedLimit int
	params      []param
	code        []instruction
	files       [3]file
	warps       []*warp // kept between launches
}

type param struct {
	long     bool
	register int
}

// The files.
const (
	predicates = iota
	words
	longs
)

type file struct {
	numbers   map[string]int
	constants map[int]uint64
}

type instruction struct {
	run      func(*warp, *instruction) // nil for a branch, a barrier or a return
	opcode   string
	operands [14]int // with vectors and addresses laid flat
	offsets  [2]int  // of its addresses
	target   int
	unless   int // the predicate that a branch is taken without, or -1
	text     string
}

var (
	entryLine = regexp.MustCompile(`^\.visible \.entry (\w+)\((.*)\)$`)
	paramPart = regexp.MustCompile(`\.param \.b(32|64) (\w+)`)
	ignored   = regexp.MustCompile(`^(|\{|\}|\.(version|target|address_size|extern \.shared|minnctapersm|reg|pragma) .*)$`)
)

// parse takes only what idem emits. An instruction that would round as it likes is therefore refused.
func parse(text string) (*module, error) {
	m := &module{text: text, sharedLimit: defaultShared}
	for i := range m.files {
		m.files[i] = file{map[string]int{}, map[int]uint64{}}
	}
	labels := map[string]int{}
	for line := range strings.SplitSeq(text, "\n") {
		var err error
		switch {
		case strings.HasSuffix(line, ":"):
			labels[line[:len(line)-1]] = len(m.code)
		case strings.HasSuffix(line, ";") && line[0] != '.':
			err = m.parseInstruction(line)
		case strings.HasPrefix(line, ".maxntid"):
			_, err = fmt.Sscanf(line, ".maxntid %d, 1, 1", &m.maxThreads)
		case entryLine.MatchString(line):
			m.parseEntry(line)
		case !ignored.MatchString(line):
			err = errors.New("unknown directive")
		}
		if err != nil {
			return nil, fmt.Errorf("%q: %w", line, err)
		}
	}
	for i := range m.code {
		if in := &m.code[i]; in.opcode == "bra" {
			target, found := labels[in.text[strings.LastIndexByte(in.text, ' ')+1:len(in.text)-1]]
			if !found {
				return nil, fmt.Errorf("%q: no such label", in.text)
			}
			in.target = target
		}
	}
	if len(m.code) == 0 || m.code[len(m.code)-1].opcode != "ret" {
		return nil, errors.New("the kernel does not end in ret")
	}
	return m, nil
}

func (m *module) parseEntry(line string) {
	entry := entryLine.FindStringSubmatch(line)
	m.name = entry[1]
	for _, p := range paramPart.FindAllStringSubmatch(entry[2], -1) {
		if p[1] == "64" {
			m.params = append(m.params, param{true, m.files[longs].number(p[2])})
		} else {
			m.params = append(m.params, param{false, m.files[words].number(p[2])})
		}
	}
}

func (f *file) number(name string) int {
	n, ok := f.numbers[name]
	if !ok {
		n = len(f.numbers)
		f.numbers[name] = n
	}
	return n
}

func (m *module) parseInstruction(line string) error {
	in := instruction{text: line, unless: -1}
	fields := strings.FieldsFunc(line, func(r rune) bool { return r == ' ' || r == ',' || r == ';' || r == '{' || r == '}' })
	if guard, ok := strings.CutPrefix(fields[0], "@!"); ok && fields[1] == "bra" {
		in.unless, fields = m.files[predicates].number(guard), fields[1:]
	}
	in.opcode, fields = fields[0], fields[1:]
	if in.opcode == "bra" || in.opcode == "ret" || line == "bar.sync 0;" {
		m.code = append(m.code, in)
		return nil
	}
	if in.opcode == "mov.b32" && len(fields) == 3 {
		in.opcode = "mov.b32 into halves"
	}
	op, ok := lookUp(in.opcode)
	if !ok || len(fields) != len(op.operands) {
		return errors.New("unknown instruction")
	}
	in.run = op.run
	addresses := 0
	for i, name := range fields {
		if strings.HasPrefix(name, "[") {
			base, offset, _ := strings.Cut(strings.Trim(name, "[]"), "+")
			var err error
			if in.offsets[addresses], err = strconv.Atoi(offset); err != nil {
				return err
			}
			name, addresses = base, addresses+1
		}
		var err error
		if in.operands[i], err = m.operand(strings.IndexByte("pwl", op.operands[i]), name); err != nil {
			return err
		}
	}
	m.code = append(m.code, in)
	return nil
}

func (m *module) operand(kind int, name string) (int, error) {
	f := &m.files[kind]
	n := f.number(name)
	var err error
	switch {
	case name[0] == '%':
		if (name[1] == 'p') != (kind == predicates) || (name[1] == 'd') != (kind == longs) {
			err = fmt.Errorf("%s has the wrong type", name)
		}
	case name[0] == 'p' || name == "tiles": // a parameter, or the start of shared memory
	case strings.HasPrefix(name, "0f") || strings.HasPrefix(name, "0d"):
		f.constants[n], err = strconv.ParseUint(name[2:], 16, 64)
	default:
		var value int64
		value, err = strconv.ParseInt(name, 10, 64)
		f.constants[n] = uint64(value)
	}
	return n, err
}
