// Package ptx writes kernels as PTX, which NVIDIA's driver compiles for the card at hand.
//
// Every float instruction names its rounding, since the assembler may fuse those that do not, and none
// flushes subnormals or approximates.
package ptx

import (
	"fmt"
	"strings"

	"github.com/idem-llm/idem/internal/backend/gpu/ir"
)

// Entry is the name of the one kernel in a module.
const Entry = "kernel"

// Emit returns a module for compute capability 8.0 and later.
func Emit(k *ir.Kernel) string {
	e := &emitter{}
	params := make([]string, len(k.Params))
	for i, t := range k.Params {
		params[i] = fmt.Sprintf(".param .%s p%d", rawTypes[t], i)
	}
	fmt.Fprintf(&e.text, ".version 7.0\n.target sm_80\n.address_size 64\n.extern .shared .align 16 .b8 tiles[];\n"+
		".visible .entry %s(%s)\n.maxntid %d, 1, 1\n.minnctapersm 1\n{\n", Entry, strings.Join(params, ", "), k.Threads)
	n := len(k.Registers) + 1
	fmt.Fprintf(&e.text, ".reg .pred %%p<%d>;\n.reg .b32 %%r<%d>;\n.reg .b64 %%d<%d>;\n.reg .b16 %%h<2>;\n.reg .b32 %%s<2>;\n", n, n, n)
	e.line("mov.b32", sharedBase, "tiles")
	e.code(k.Body)
	e.line("ret")
	e.text.WriteString("}\n")
	return e.text.String()
}

// Registers of the emitter's own. Those for values are numbered from 1, which leaves %d0.
const (
	sharedBase = "%s0"
	sharedAt   = "%s1"
	longSpare  = "%d0"
)

var (
	rawTypes   = [...]string{ir.Boolean: "pred", ir.Int32: "b32", ir.Float32: "b32", ir.Float64: "b64", ir.Address: "b64"}
	valueTypes = [...]string{ir.Boolean: "pred", ir.Int32: "s32", ir.Float32: "f32", ir.Float64: "f64", ir.Address: "b64"}
	prefixes   = [...]string{ir.Boolean: "%p", ir.Int32: "%r", ir.Float32: "%r", ir.Float64: "%d", ir.Address: "%d"}
	elements   = [...]string{ir.Word: "b32", ir.Uint8: "u8", ir.Uint16: "u16", ir.Long: "b64"}
	spaces     = [...]string{ir.Global: "global", ir.ReadOnly: "global.nc", ir.Shared: "shared"}

	// The operations that are one instruction on their operands as they stand.
	integerOps = map[ir.Op]string{
		ir.Add: "add.s32", ir.Sub: "sub.s32", ir.Mul: "mul.lo.s32", ir.MulHigh: "mul.hi.u32", ir.Min: "min.s32",
		ir.Max: "max.s32", ir.And: "and.b32", ir.Or: "or.b32", ir.Xor: "xor.b32", ir.ShiftLeft: "shl.b32",
		ir.ShiftRight: "shr.u32", ir.Permute: "prmt.b32",
	}
	typedOps = map[ir.Op]string{
		ir.Move: "mov", ir.Select: "selp", ir.Add: "add.rn", ir.Sub: "sub.rn", ir.Mul: "mul.rn", ir.Div: "div.rn", ir.FMA: "fma.rn",
		ir.Sqrt: "sqrt.rn", ir.Less: "setp.lt", ir.LessEqual: "setp.le", ir.Equal: "setp.eq", ir.And: "and", ir.Or: "or", ir.Not: "not",
	}
)

type emitter struct {
	text   strings.Builder
	labels int
}

func (e *emitter) line(opcode string, operands ...string) {
	e.text.WriteString(strings.TrimSpace(opcode+" "+strings.Join(operands, ", ")) + ";\n")
}

func (e *emitter) label() string {
	e.labels++
	return fmt.Sprintf("L%d", e.labels)
}

func spell(o ir.Operand) string {
	switch {
	case o.Register > 0:
		return fmt.Sprint(prefixes[o.Type], o.Register)
	case o.Type == ir.Float32:
		return fmt.Sprintf("0f%08X", o.Bits)
	case o.Type == ir.Float64:
		return fmt.Sprintf("0d%016X", o.Bits)
	}
	return fmt.Sprint(int32(o.Bits))
}

func spellAll(operands []ir.Operand) []string {
	names := make([]string, len(operands))
	for i, o := range operands {
		names[i] = spell(o)
	}
	return names
}

func vector(names []string) string { return "{" + strings.Join(names, ", ") + "}" }

// access returns the type and the operand of a load or store.
func access(element ir.Element, names []string) (suffix, operand string) {
	if len(names) == 1 {
		return elements[element], names[0]
	}
	return fmt.Sprintf("v%d.%s", len(names), elements[element]), vector(names)
}

func (e *emitter) address(base ir.Operand, place ir.Place) string {
	name := spell(base)
	if place.Space == ir.Shared {
		e.line("add.s32", sharedAt, sharedBase, name)
		name = sharedAt
	}
	return fmt.Sprintf("[%s+%d]", name, place.Offset)
}

func (e *emitter) code(code []ir.Instruction) {
	for i := range code {
		e.instruction(&code[i])
	}
}

func (e *emitter) instruction(i *ir.Instruction) {
	out, in := spellAll(i.Out), spellAll(i.In)
	switch i.Op {
	case ir.Param:
		e.line("ld.param."+rawTypes[i.Out[0].Type], out[0], fmt.Sprintf("[p%d+0]", i.N))
	case ir.ThreadID:
		e.line("mov.b32", out[0], "%tid.x")
	case ir.GroupID:
		e.line("mov.b32", out[0], "%ctaid."+"xyz"[i.N:i.N+1])
	case ir.GroupCount:
		e.line("mov.b32", out[0], "%nctaid."+"xyz"[i.N:i.N+1])
	case ir.Index:
		e.line("mul.wide.s32", longSpare, in[1], fmt.Sprint(i.N))
		e.line("add.s64", out[0], in[0], longSpare)
	case ir.Convert:
		e.line(conversion(i.Out[0].Type, i.In[0].Type), out[0], in[0])
	case ir.Widen:
		e.line("mov.b32", "{%h0, %h1}", in[0])
		e.line("cvt.f32.f16", out[0], fmt.Sprint("%h", i.N))
	case ir.Narrow:
		e.line("cvt.rn.f16.f32", "%h0", in[0])
		e.line("cvt.u32.u16", out[0], "%h0")
	case ir.Load:
		suffix, values := access(i.Element, out)
		e.line("ld."+spaces[i.Memory[0].Space]+"."+suffix, values, e.address(i.In[0], i.Memory[0]))
	case ir.Store:
		suffix, values := access(i.Element, in[1:])
		e.line("st."+spaces[i.Memory[0].Space]+"."+suffix, e.address(i.In[0], i.Memory[0]), values)
	case ir.AtomicAdd:
		e.line("atom.shared.add.s32", out[0], e.address(i.In[0], i.Memory[0]), in[1])
	case ir.Prefetch:
		e.line("prefetch.global.L2", e.address(i.In[0], i.Memory[0]))
	case ir.If:
		end := e.label()
		e.line("@!"+in[0]+" bra", end)
		e.code(i.Then)
		e.text.WriteString(end + ":\n")
	case ir.While:
		top, end := e.label(), e.label()
		e.text.WriteString(top + ":\n.pragma \"nounroll\";\n") // descriptions unroll for themselves
		e.code(i.First)
		e.line("@!"+in[0]+" bra", end)
		e.code(i.Then)
		e.line("bra", top)
		e.text.WriteString(end + ":\n")
	case ir.Return:
		e.line("ret")
	case ir.Barrier:
		e.line("bar.sync", "0")
	case ir.ShuffleXor:
		e.line("shfl.sync.bfly.b32", out[0], in[0], fmt.Sprint(i.N), "31", "-1")
	case ir.WarpSum:
		e.line("redux.sync.add.s32", out[0], in[0], "-1")
	case ir.WarpMax:
		e.line("redux.sync.max.s32", out[0], in[0], "-1")
	case ir.MatrixProduct:
		a, b, columns := i.N/8, i.N/16, "s8"
		if i.Element == ir.Uint8 {
			columns = "u8"
		}
		e.line(fmt.Sprintf("mma.sync.aligned.m16n8k%d.row.col.s32.s8.%s.s32", i.N, columns), vector(out), vector(in[:a]), vector(in[a:a+b]), vector(in[a+b:]))
	case ir.CopyAsync:
		e.line("cp.async.cg.shared.global", e.address(i.In[0], i.Memory[0]), e.address(i.In[1], i.Memory[1]), "16")
	case ir.CommitCopies:
		e.line("cp.async.commit_group")
	case ir.AwaitCopies:
		e.line("cp.async.wait_group", fmt.Sprint(i.N))
	default:
		opcode, isInteger := integerOps[i.Op]
		if t := i.In[0].Type; !isInteger || t != ir.Int32 {
			opcode = typedOps[i.Op] + "." + valueTypes[t]
		}
		e.line(opcode, append(out, in...)...)
	}
}

func conversion(to, from ir.Type) string {
	rounding := ".rn"
	if to == ir.Int32 {
		rounding = ".rni"
	} else if to == ir.Float64 && from == ir.Float32 { // exact
		rounding = ""
	}
	return "cvt" + rounding + "." + valueTypes[to] + "." + valueTypes[from]
}
