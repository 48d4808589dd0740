package saved

// For the tests that replay, which cannot be in this package.
var RuleFile, RuleParts = ruleFile, ruleParts

const RulePid, RuleThread, RuleStatus, RuleData, RuleInput = rulePid, ruleThread, ruleStatus, ruleData, ruleInput
