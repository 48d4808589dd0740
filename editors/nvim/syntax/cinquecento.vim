" Colours for Cinquecento. Where two rules match at one place, the later wins.
if exists("b:current_syntax")
  finish
endif

syntax keyword cinquecentoStatement break case continue default do else for goto if return sizeof switch while
syntax keyword cinquecentoType void _Bool char short int long float double signed unsigned const volatile struct union enum typedef
syntax keyword cinquecentoNil nil
syntax match cinquecentoFunction "\<\h\w*\ze("
syntax match cinquecentoNumber "\<\%(0[xX]\x\+\|0[bB][01]\+\|\d\+\.\=\d*\%([eE][-+]\=\d\+\)\=\)[uUlLfFkKmMgGtT]*\>"
syntax match cinquecentoForm "@\h\w*"
syntax match cinquecentoInclude "@include\s*<[^>]*>"
syntax match cinquecentoName "`\h\w*"
syntax match cinquecentoSymbol "'\h\w*"
syntax match cinquecentoCharacter "'\%(\\[^']\+\|\\'\|[^\\']\)'"
syntax match cinquecentoQuote "#\%('\|`\|,@\=\)"
syntax match cinquecentoEscape "\\.\|%[-+ #0-9.*]*[a-zA-Z%]" contained
syntax region cinquecentoString start=+"+ skip=+\\.+ end=+"+ contains=cinquecentoEscape
syntax match cinquecentoComment "//.*\|\%^#!.*" contains=@Spell
syntax region cinquecentoComment start="/\*" end="\*/" contains=@Spell

highlight default link cinquecentoStatement Statement
highlight default link cinquecentoType Type
highlight default link cinquecentoNil Constant
highlight default link cinquecentoFunction Function
highlight default link cinquecentoNumber Number
highlight default link cinquecentoForm Keyword
highlight default link cinquecentoInclude Include
highlight default link cinquecentoName Identifier
highlight default link cinquecentoSymbol Constant
highlight default link cinquecentoCharacter Character
highlight default link cinquecentoQuote Operator
highlight default link cinquecentoEscape SpecialChar
highlight default link cinquecentoString String
highlight default link cinquecentoComment Comment

let b:current_syntax = "cinquecento"
