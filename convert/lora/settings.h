/* What PEFT's adapter_config.json says. */
#ifndef CONVERT_LORA_SETTINGS_H
#define CONVERT_LORA_SETTINGS_H

#include "convert/lora/adapter.h"

/* Refuses other kinds of adapter than LoRA and DoRA. */
bool lora_check_settings(const lora_adapter *adapter, gguf_error *err);
/* Gives each change its rank, scale and tokens. */
bool lora_apply_settings(lora_adapter *adapter, gguf_error *err);
/* Whether target_parameters names that tensor. */
bool lora_targets_parameter(const lora_adapter *adapter, const char *name);

#endif
