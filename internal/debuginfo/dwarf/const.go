package dwarf

// A Tag is the kind of an Entry.
type Tag uint32

// The tags that matter here.
const (
	TagArray           Tag = 0x01
	TagClass           Tag = 0x02
	TagEnum            Tag = 0x04
	TagParameter       Tag = 0x05
	TagBlock           Tag = 0x0b
	TagMember          Tag = 0x0d
	TagPointer         Tag = 0x0f
	TagReference       Tag = 0x10
	TagCompileUnit     Tag = 0x11
	TagStruct          Tag = 0x13
	TagSubroutine      Tag = 0x15
	TagTypedef         Tag = 0x16
	TagUnion           Tag = 0x17
	TagInheritance     Tag = 0x1c
	TagInlined         Tag = 0x1d
	TagPtrToMember     Tag = 0x1f
	TagSubrange        Tag = 0x21
	TagBase            Tag = 0x24
	TagConst           Tag = 0x26
	TagEnumerator      Tag = 0x28
	TagSubprogram      Tag = 0x2e
	TagVariable        Tag = 0x34
	TagVolatile        Tag = 0x35
	TagRestrict        Tag = 0x37
	TagNamespace       Tag = 0x39
	TagUnspecified     Tag = 0x3b
	TagPartialUnit     Tag = 0x3c
	TagImportedUnit    Tag = 0x3d
	TagRvalueReference Tag = 0x42
	TagAtomic          Tag = 0x47
	TagCallSite        Tag = 0x48
	TagGNUCallSite     Tag = 0x4109
)

// An Attr names an attribute of an Entry.
type Attr uint32

// The attributes that matter here.
const (
	AttrSibling        Attr = 0x01
	AttrLocation       Attr = 0x02
	AttrName           Attr = 0x03
	AttrByteSize       Attr = 0x0b
	AttrBitOffset      Attr = 0x0c
	AttrBitSize        Attr = 0x0d
	AttrStmtList       Attr = 0x10
	AttrLowPC          Attr = 0x11
	AttrHighPC         Attr = 0x12
	AttrLanguage       Attr = 0x13
	AttrImport         Attr = 0x18
	AttrCompDir        Attr = 0x1b
	AttrConstValue     Attr = 0x1c
	AttrProducer       Attr = 0x25
	AttrPrototyped     Attr = 0x27
	AttrUpperBound     Attr = 0x2f
	AttrOrigin         Attr = 0x31
	AttrArtificial     Attr = 0x34
	AttrCount          Attr = 0x37
	AttrMemberLocation Attr = 0x38
	AttrDeclFile       Attr = 0x3a
	AttrDeclLine       Attr = 0x3b
	AttrDeclaration    Attr = 0x3c
	AttrEncoding       Attr = 0x3e
	AttrExternal       Attr = 0x3f
	AttrFrameBase      Attr = 0x40
	AttrSpecification  Attr = 0x47
	AttrType           Attr = 0x49
	AttrEntryPC        Attr = 0x52
	AttrRanges         Attr = 0x55
	AttrCallFile       Attr = 0x58
	AttrCallLine       Attr = 0x59
	AttrEndianity      Attr = 0x65
	AttrSignature      Attr = 0x69
	AttrDataBitOffset  Attr = 0x6b
	AttrLinkageName    Attr = 0x6e
	AttrStrOffsetsBase Attr = 0x72
	AttrAddrBase       Attr = 0x73
	AttrRnglistsBase   Attr = 0x74
	AttrCallReturnPC   Attr = 0x7d
	AttrCallValue      Attr = 0x7e
	AttrCallOrigin     Attr = 0x7f
	AttrCallParameter  Attr = 0x80
	AttrCallTailCall   Attr = 0x82
	AttrCallTarget     Attr = 0x83
	AttrLoclistsBase   Attr = 0x8c
	AttrGNUCallValue   Attr = 0x2111
	AttrGNUCallTarget  Attr = 0x2113
	AttrGNUTailCall    Attr = 0x2115
)

// Attributes that only this package reads.
const (
	attrMacroInfo     Attr = 0x43
	attrDwoName       Attr = 0x76
	attrMacros        Attr = 0x79
	attrGNUMacros     Attr = 0x2119
	attrGNUDwoName    Attr = 0x2130
	attrGNUDwoID      Attr = 0x2131
	attrGNURangesBase Attr = 0x2132
	attrGNUAddrBase   Attr = 0x2133
)

type form uint16

const (
	formAddr            form = 0x01
	formBlock2          form = 0x03
	formBlock4          form = 0x04
	formData2           form = 0x05
	formData4           form = 0x06
	formData8           form = 0x07
	formString          form = 0x08
	formBlock           form = 0x09
	formBlock1          form = 0x0a
	formData1           form = 0x0b
	formFlag            form = 0x0c
	formSdata           form = 0x0d
	formStrp            form = 0x0e
	formUdata           form = 0x0f
	formRefAddr         form = 0x10
	formRef1            form = 0x11
	formRef2            form = 0x12
	formRef4            form = 0x13
	formRef8            form = 0x14
	formRefUdata        form = 0x15
	formIndirect        form = 0x16
	formSecOffset       form = 0x17
	formExprloc         form = 0x18
	formFlagPresent     form = 0x19
	formStrx            form = 0x1a
	formAddrx           form = 0x1b
	formRefSup4         form = 0x1c
	formStrpSup         form = 0x1d
	formData16          form = 0x1e
	formLineStrp        form = 0x1f
	formRefSig8         form = 0x20
	formImplicitConst   form = 0x21
	formLoclistx        form = 0x22
	formRnglistx        form = 0x23
	formRefSup8         form = 0x24
	formStrx1           form = 0x25
	formStrx2           form = 0x26
	formStrx3           form = 0x27
	formStrx4           form = 0x28
	formAddrx1          form = 0x29
	formAddrx2          form = 0x2a
	formAddrx3          form = 0x2b
	formAddrx4          form = 0x2c
	formGNUAddrIndex    form = 0x1f01
	formGNUStrIndex     form = 0x1f02
	formGNURefAlt       form = 0x1f20
	formGNUStrpAlt      form = 0x1f21
	formLLVMAddrxOffset form = 0x2001
)
