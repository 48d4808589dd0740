package syntax

// A token is 12 bytes, since a file of generated declarations has millions.
type token struct {
	kind tok
	at   bool   // an identifier or keyword that was written with an @ before it
	src  uint16 // index in lexer.sources
	off  int32
	val  int32 // index in lexer.values; for an opening bracket, the index of its partner
}

type tok uint8

const (
	tEOF tok = iota
	tIdent
	tLiteral
	tMacro // @name
	tKind  // #name
	tNothing

	tLparen
	tLbrack
	tLbrace
	tRparen
	tRbrack
	tRbrace
	tLpair
	tRpair
	tSemi
	tComma
	tColon
	tQuestion
	tDot
	tArrow
	tEllipsis
	tTick
	tAt
	tInc
	tDec
	tNot
	tTilde
	tAndAnd
	tOrOr
	tAssign
	tHashList
	tQuote
	tQuasi
	tUnquote
	tSplice

	// The binary operators and compound assignments, in the order of their kinds.
	tAdd
	tSub
	tMul
	tDiv
	tMod
	tAnd
	tOr
	tXor
	tShl
	tShr
	tLt
	tLe
	tGt
	tGe
	tEq
	tNe
	tAddAssign
	tShrAssign = tAddAssign + tShr - tAdd
)

// The keywords. The words of base types are in the order of their kinds.
const (
	tVoid = tShrAssign + 1 + iota
	tBool
	tChar
	tShort
	tInt
	tLong
	tFloat
	tDouble
	tSigned
	tUnsigned
	tQualifier
	tStruct
	tUnion
	tEnum
	tTypedef
	tBreak
	tCase
	tContinue
	tDefault
	tDo
	tElse
	tFor
	tGoto
	tIf
	tReturn
	tSizeof
	tSwitch
	tWhile

	tContainerof
	tDefine
	tDefloc
	tDefstx
	tGlobal
	tLambda
	tLazyapply
	tLet
	tLocal
	tMatch
	tNames
	tTypename
	tTypeof
)

var keywords = map[string]tok{
	"void": tVoid, "_Bool": tBool, "char": tChar, "short": tShort, "int": tInt, "long": tLong,
	"float": tFloat, "double": tDouble, "signed": tSigned, "unsigned": tUnsigned,
	"const": tQualifier, "volatile": tQualifier, "struct": tStruct, "union": tUnion, "enum": tEnum,
	"typedef": tTypedef, "break": tBreak, "case": tCase, "continue": tContinue, "default": tDefault,
	"do": tDo, "else": tElse, "for": tFor, "goto": tGoto, "if": tIf, "return": tReturn,
	"sizeof": tSizeof, "switch": tSwitch, "while": tWhile,
}

var atWords = map[string]tok{
	"containerof": tContainerof, "define": tDefine, "defloc": tDefloc, "defstx": tDefstx,
	"global": tGlobal, "lambda": tLambda, "lazyapply": tLazyapply, "let": tLet, "local": tLocal,
	"match": tMatch, "names": tNames, "typename": tTypename, "typeof": tTypeof,
}

var punctuation = map[string]tok{
	"(": tLparen, "[": tLbrack, "{": tLbrace, ")": tRparen, "]": tRbrack, "}": tRbrace,
	"<:": tLbrack, ":>": tRbrack, "<%": tLbrace, "%>": tRbrace, "<|": tLpair, "|>": tRpair,
	";": tSemi, ",": tComma, ":": tColon, "?": tQuestion, ".": tDot, "->": tArrow, "...": tEllipsis,
	"`": tTick, "++": tInc, "--": tDec, "!": tNot, "~": tTilde, "&&": tAndAnd, "||": tOrOr, "=": tAssign,
	"#'": tQuote, "#`": tQuasi, "#,": tUnquote, "#,@": tSplice,
	"+": tAdd, "-": tSub, "*": tMul, "/": tDiv, "%": tMod, "&": tAnd, "|": tOr, "^": tXor, "<<": tShl, ">>": tShr,
	"<": tLt, "<=": tLe, ">": tGt, ">=": tGe, "==": tEq, "!=": tNe,
	"+=": tAddAssign, "-=": tAddAssign + 1, "*=": tAddAssign + 2, "/=": tAddAssign + 3, "%=": tAddAssign + 4,
	"&=": tAddAssign + 5, "|=": tAddAssign + 6, "^=": tAddAssign + 7, "<<=": tAddAssign + 8, ">>=": tShrAssign,
}

// IsKeyword reports whether name is reserved, and so cannot be an identifier.
func IsKeyword(name string) bool { return keywords[name] != tEOF }

func (t tok) isBaseWord() bool { return t >= tVoid && t <= tUnsigned }
func (t tok) isTagWord() bool  { return t >= tStruct && t <= tEnum }
func (t tok) opens() bool      { return t >= tLparen && t <= tLbrace }
func (t tok) closes() bool     { return t >= tRparen && t <= tRbrace }

// precedence is that of a binary operator, and 0 for any other token.
func (t tok) precedence() int {
	switch t {
	case tOrOr:
		return 1
	case tAndAnd:
		return 2
	case tOr:
		return 3
	case tXor:
		return 4
	case tAnd:
		return 5
	case tEq, tNe:
		return 6
	case tLt, tLe, tGt, tGe:
		return 7
	case tShl, tShr:
		return 8
	case tAdd, tSub:
		return 9
	case tMul, tDiv, tMod:
		return 10
	}
	return 0
}
