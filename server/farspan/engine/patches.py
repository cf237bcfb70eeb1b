"""Every patch of vLLM, and every private name that farspan relies on.

Each process checks its own at start-up, in `patch_check`. A target takes one of four forms:

    name               is defined or assigned there
    name(a, *, b)      is a function with these parameters, besides `self` or `cls`
    a uses b           the function `a` refers to `b`, so that our override of `b` takes effect
    only a, b use c    no other function there refers to `c`
"""

from typing import Literal, NamedTuple

Process = Literal["launcher", "frontend", "core", "worker", "cpu", "cuda"]
"""`cpu` and `cuda` are a worker on that device."""


class Patch(NamedTuple):
    place: str
    """`module`, or `module:Class` or `module:function`."""
    targets: tuple[str, ...]
    reason: str
    until: str
    """It can go when..."""


GENERATING_HANDLERS = (
    "openai_serving_chat",
    "openai_serving_chat_batch",
    "openai_serving_completion",
    "openai_serving_responses",
    "anthropic_serving_messages",
    "cohere_serving_chat_v2",
)

_SEAM_HOOK = "vLLM lets a plugin change a request's messages before they are rendered"
_REQUEST_HOOK = "vLLM lets a plugin see and change each request as it enters the engine"
_EVICTION_HOOK = "vLLM's GPU pool obeys retention hints"
_CPU_WHEEL = "vLLM's official wheel runs on a CPU"

_LAUNCHER = (
    Patch(
        "vllm.entrypoints.cli.serve:ServeSubcommand",
        ("subparser_init(subparsers)", "validate(args)", "cmd(args)"),
        "`farspan serve` runs vLLM's own command, with other defaults",
        "vLLM has a Python entry point that takes its command's flags",
    ),
    Patch(
        "vllm.plugins",
        ("load_endpoint_plugins", "load_general_plugins"),
        "a plugin group that vLLM no longer loads would leave a plain vLLM running",
        "vLLM stops when a plugin that was named does not load",
    ),
)

_FRONTEND = (
    Patch(
        "vllm.renderers.online_renderer:OnlineRenderer",
        (
            "preprocess_chat(request, messages, tool_dicts, parser, *, skip_mm_cache, tok_params)",
            "preprocess_cmpl(request, prompts, *, skip_mm_cache, tok_params)",
            "render_chat uses preprocess_chat",
            "preprocess_chat uses render_chat_async",
            "use_harmony",
        ),
        "the seam: every protocol's messages pass here, and are compacted",
        _SEAM_HOOK,
    ),
    Patch(
        "vllm.entrypoints.generate.api_router:init_generate_state",
        GENERATING_HANDLERS,
        "the handlers that generate get the seam that compacts",
        _SEAM_HOOK,
    ),
    *(
        Patch(place, ("online_renderer",), "the seam replaces this handler's renderer", _SEAM_HOOK)
        for place in (
            "vllm.entrypoints.openai.chat_completion.serving:OpenAIServingChat",
            "vllm.entrypoints.openai.completion.serving:OpenAIServingCompletion",
            "vllm.entrypoints.openai.responses.serving:OpenAIServingResponses",
        )
    ),
    Patch(
        "vllm.renderers.base:BaseRenderer",
        (
            "_tokenize_prompt(prompt, params)",
            "_tokenize_text_prompt uses _tokenize_prompt",
            "render_chat(conversations, chat_params, tok_params, *, prompt_extras, skip_mm_cache)",
            "render_chat_async(conversations, chat_params, tok_params, *, prompt_extras, "
            "skip_mm_cache)",
        ),
        "turn markers in a user's text stay text, and prompts are tokenised by fastokens",
        "a registered renderer can replace tokenisation by a public method",
    ),
    Patch(
        "vllm.v1.engine.async_llm:AsyncLLM",
        (
            "generate(prompt, sampling_params, request_id, *, prompt_text, lora_request, "
            "tokenization_kwargs, trace_headers, priority, data_parallel_rank, session_id, "
            "kv_hints, reasoning_ended, reasoning_parser_kwargs)",
            "encode(prompt, pooling_params, request_id, lora_request, trace_headers, priority, "
            "tokenization_kwargs, reasoning_ended)",
            "only generate, encode, add_request, _add_request use add_request",
            "engine_core",
            "output_processor",
        ),
        "the client's wrapper adds retention, limits, budgets and timing to every request",
        _REQUEST_HOOK,
    ),
    Patch(
        "vllm.v1.engine.core_client:AsyncMPClient",
        ("add_request_async(request)", "call_utility_all_async(method, *args)"),
        "each request gets its tenant's salt and its rank; utility calls reach the core",
        _REQUEST_HOOK,
    ),
    Patch(
        "vllm.v1.engine.core_client",
        ("only add_request, add_request_async use ADD", "core_engines"),
        "a request that went round `add_request_async` would have no salt",
        _REQUEST_HOOK,
    ),
    Patch(
        "vllm.v1.engine.output_processor",
        (
            "update_scheduler_stats(scheduler_stats)",
            "request_states",
            "external_req_ids",
            "external_req_id",
            "is_prefilling",
        ),
        "background work reads how busy the engine is, and a drain aborts what is left",
        "stat logger plugins run under --disable-log-stats, and are told of waiting requests",
    ),
    Patch(
        "vllm.entrypoints.openai.chat_completion.serving",
        (
            "_make_prompt_tokens_details(enable_prompt_tokens_details, num_cached_tokens, "
            "num_cache_creation_tokens, mm_token_counts)",
        ),
        "OpenAI's SDKs read `cache_write_tokens`",
        "vLLM writes that field",
    ),
    Patch(
        "vllm.entrypoints.openai.chat_completion.batch_serving",
        ("_make_prompt_tokens_details",),
        "the batch route has imported the same function",
        "vLLM writes `cache_write_tokens`",
    ),
    Patch(
        "vllm.entrypoints.openai.responses.protocol",
        ("PromptCacheOptions", "PromptCacheOptionsParam", "ttl"),
        "OpenAI accepts a `ttl` of 12h",
        "vLLM accepts it",
    ),
    Patch(
        "vllm.entrypoints.openai.responses.protocol:ResponsesRequest",
        ("build_tok_params(model_config)",),
        "a count of tokens is not limited to the window",
        "vLLM serves /v1/responses/input_tokens",
    ),
    Patch(
        "vllm.entrypoints.serve.engine.serving",
        ("_check_model(request)",),
        "a count of tokens refuses an unknown model as an answer does",
        "vLLM serves /v1/responses/input_tokens",
    ),
    Patch(
        "vllm.entrypoints.anthropic.serving:AnthropicServingMessages",
        ("_merge_inline_system", "max_tokenize_tokens"),
        "a compaction block records the leading system messages; counts have no limit",
        "vLLM keeps system messages in their place, and counts past the window",
    ),
    Patch(
        "vllm.entrypoints.launchers.launcher",
        ("request_shutdown",),
        "a drain takes over the signals, and ends the server when its requests have ended",
        "vLLM answers 503 while it drains, and stops the engine last",
    ),
    Patch(
        "starlette.requests:Request",
        ("_json",),
        "FastAPI is handed a body that was validated in a thread",
        "FastAPI can validate off the event loop",
    ),
    Patch(
        "starlette._utils",
        ("get_route_path(scope)",),
        "keys are checked on the path that is routed, without --root-path",
        "Starlette makes it public",
    ),
    Patch(
        "fastapi.applications:FastAPI",
        ("build_middleware_stack()",),
        "vLLM's HTTP metrics move outside the gate, so that they count its refusals",
        "--middleware can be placed inside vLLM's metrics",
    ),
)

_CORE = (
    Patch(
        "vllm.config.scheduler:SchedulerConfig",
        ("get_scheduler_cls()",),
        "--scheduler-cls must be given before vLLM knows which scheduler the model needs",
        "a scheduler can be extended after vLLM has chosen it",
    ),
    Patch(
        "vllm.v1.engine.core:EngineCore",
        ("__init__ uses get_scheduler_cls", "collective_rpc(method, timeout, args, kwargs)"),
        "utility calls are methods that farspan adds to the core",
        "a plugin can register a utility call",
    ),
    Patch(
        "vllm.v1.core.sched.scheduler:Scheduler",
        (
            "schedule(throttle_prefills)",
            "_can_start_waiting(request)",
            "_handle_blocked_waiting_request(request)",
            "_clip_prefill_chunk_end(request, num_computed_tokens, num_new_tokens)",
            "_mamba_block_aligned_split(request, num_new_tokens, num_new_local_computed_tokens, "
            "num_external_computed_tokens)",
            "schedule uses _handle_blocked_waiting_request",
            "schedule uses _clip_prefill_chunk_end",
            "schedule uses _mamba_block_aligned_split",
            "deferred_waiting",
            "kv_holding_waiting",
            "async_kv_waiting",
        ),
        "fair scheduling sets each prefill's chunk, and lets short prompts pass a long one",
        "vLLM has a hook for a request's share of a step",
    ),
    Patch(
        "vllm.v1.core.sched.scheduler:Scheduler",
        ("_free_request(request, delay_free_blocks)", "update_from_output uses _free_request"),
        "a lease begins as its request ends",
        _EVICTION_HOOK,
    ),
    Patch(
        "vllm.v1.core.kv_cache_utils:FreeKVCacheBlockQueue",
        (
            "append_n(blocks)",
            "prepend_n(blocks)",
            "remove(block)",
            "popleft_n(n)",
            "get_all_free_blocks()",
            "num_free_blocks",
        ),
        "retained blocks are set aside in the free queue",
        _EVICTION_HOOK,
    ),
    Patch(
        "vllm.v1.core.block_pool:BlockPool",
        ("free_block_queue", "get_new_blocks uses popleft_n", "touch uses remove"),
        "the pool's queue is replaced, and counted by state for /metrics",
        _EVICTION_HOOK,
    ),
    Patch(
        "vllm.v1.kv_offload.cpu.hints",
        ("MAX_RETENTION_TTL_S",),
        "the offload tier would cut a lease to an hour",
        "that limit is a setting",
    ),
    Patch(
        "vllm.v1.kv_offload.cpu.manager:CPUOffloadingManager",
        ("_num_chunks",),
        "a tenant's share of the tier is a share of its size",
        "the tier reports its size",
    ),
    Patch(
        "vllm.distributed.kv_transfer.kv_connector.v1.offloading.scheduler"
        ":OffloadingConnectorScheduler",
        ("_offloading_enabled",),
        "a tier that is still being pinned holds no lease",
        "the tier reports whether it is ready",
    ),
    Patch(
        "vllm.v1.engine.core:EngineCore",
        (
            "_initialize_effective_attention_block_size()",
            "__init__ uses _initialize_effective_attention_block_size",
        ),
        "once the scheduler exists, the workers tell it their GPU, for chunks in whole waves",
        "vLLM tells its scheduler how many multiprocessors a GPU has",
    ),
)

_WORKER = (
    Patch(
        "vllm.v1.worker.worker_base",
        ("WorkerBase",),
        "workers answer the API server by a method that farspan adds",
        "--worker-extension-cls takes several classes, so that the user keeps it",
    ),
)

_CPU = (
    Patch(
        "vllm._cpu_ops",
        (
            "combine_sampled_and_draft_tokens_cpu(input_ids, idx_mapping, last_sampled_tokens, "
            "query_start_loc, seq_lens, prefill_len, draft_tokens, cu_num_logits, num_logits, "
            "num_new_sampled_tokens)",
            "compute_slot_mapping_cpu(block_table, slot_mapping, idx_mapping, query_start_loc, "
            "positions, block_size, mapping_enabled, pad_slot_id)",
            "gather_block_table_cpu(block_table, output, idx_mapping, num_blocks, num_reqs_padded)",
            "get_prompt_logprobs_token_ids_cpu(num_tokens, query_start_loc, idx_mapping, "
            "num_computed_tokens, all_token_ids)",
            "post_update_cpu(idx_mapping, num_computed_tokens, last_sampled_tokens, "
            "output_bin_counts, sampled_tokens, num_sampled, num_rejected, query_start_loc, "
            "all_token_ids, total_len)",
            "prepare_mrope_positions_cpu(positions, prefill_positions, prefill_delta, idx_mapping, "
            "query_start_loc, prefill_lens, num_computed_tokens)",
            "prepare_pos_seq_lens_cpu(idx_mapping, query_start_loc, num_computed_tokens, pos, "
            "seq_lens)",
            "prepare_prefill_inputs_cpu(input_ids, next_prefill_tokens, idx_mapping, "
            "query_start_loc, all_token_ids, prefill_len, num_computed_tokens)",
            "apply_logit_bias_cpu(logits, expanded_idx_mapping, positions, num_allowed_token_ids, "
            "allowed_token_ids, num_logit_bias, logit_bias_token_ids, logit_bias, min_lens, "
            "num_stop_token_ids, restore_when_all_masked, stop_token_ids, check_all_masked_rows)",
            "gumbel_sample_cpu(logits, expanded_idx_mapping, temperature, seeds, positions, "
            "apply_temperature, is_drafting, use_fp64)",
        ),
        "torch versions stand in for the compiled operators",
        _CPU_WHEEL,
    ),
    Patch(
        "vllm.v1.sample.ops.topk_topp_sampler",
        ("HAS_TRITON",),
        "the sampler must not call Triton",
        _CPU_WHEEL,
    ),
    Patch(
        "vllm.model_executor.layers.utils",
        ("cpu_linear",),
        "linear layers get weights that are packed once",
        _CPU_WHEEL,
    ),
    Patch(
        "vllm.platforms.interface:Platform",
        (
            "get_cpu_architecture()",
            "uses_standalone_cpu_model_runner()",
            "import_kernels()",
            "register_triton_kernel_overrides()",
            "opaque_attention_op()",
            "pre_register_and_update(parser)",
            "verify_quantization(quant)",
            "apply_config_platform_defaults(vllm_config)",
            "check_and_update_config(vllm_config)",
            "get_attn_backend_cls(selected_backend, attn_selector_config, num_heads)",
        ),
        "the CPU platform overrides these",
        _CPU_WHEEL,
    ),
    Patch(
        "vllm.v1.worker.gpu_worker:Worker",
        ("load_model(*, load_dummy_weights)", "determine_available_memory()"),
        "the CPU worker packs the weights and sizes the pool",
        _CPU_WHEEL,
    ),
    Patch(
        "vllm.v1.attention.backend:AttentionBackend",
        (
            "supported_kv_cache_layouts()",
            "customize_spec(spec)",
            "get_preferred_block_size(default_block_size)",
            "forward_includes_kv_cache_update",
        ),
        "the CPU backend has a cache layout of its own",
        _CPU_WHEEL,
    ),
)

_FLASH = "vllm.v1.attention.backends.flash_attn"
_OWN_KERNELS = "FlashAttention reads each shared prefix once, and has sparse prefill"
_CAPTURE_HOOK = "vLLM calls a plugin between making the KV cache and capturing its graphs"
_CUDA = (
    Patch(
        f"{_FLASH}:FlashAttentionBackend",
        ("get_impl_cls()", "get_builder_cls()"),
        "our backend extends it, and takes its name",
        _OWN_KERNELS,
    ),
    Patch(
        f"{_FLASH}:FlashAttentionMetadataBuilder",
        (
            "__init__(kv_cache_spec, layer_names, vllm_config, device)",
            "get_cudagraph_support(vllm_config, kv_cache_spec)",
            "build(common_prefix_len, common_attn_metadata, fast_build)",
            "supports_update_block_table",
            "supports_draft_decode_metadata_update",
        ),
        "each step is planned, and the requests that our kernels take get a length of 0",
        _OWN_KERNELS,
    ),
    Patch(
        f"{_FLASH}:FlashAttentionImpl",
        (
            "forward(layer, query, key, value, kv_cache, attn_metadata, output, output_scale, "
            "output_block_scale)",
        ),
        "our kernels write their rows after FlashAttention has run",
        _OWN_KERNELS,
    ),
    Patch(
        f"{_FLASH}:FlashAttentionImpl",
        ("forward uses _q_scale", "forward uses _k_scale", "forward uses _v_scale"),
        "our decode reads an fp8 query and cache with the scales that FlashAttention uses",
        _OWN_KERNELS,
    ),
    Patch(
        "vllm.v1.worker.gpu.spec_decode.speculator:DraftModelSpeculator",
        ("load_model uses is_draft_layer",),
        "a drafter's own steps stay stock, so that they keep their fused graph",
        _OWN_KERNELS,
    ),
    Patch(
        "vllm.v1.worker.worker_base:WorkerWrapperBase",
        ("__getattr__(attr)", "worker"),
        "the wrapper gets a `compile_or_warm_up_model`, which times our decode first",
        _CAPTURE_HOOK,
    ),
    Patch(
        "vllm.v1.worker.gpu_worker:Worker",
        (
            "compile_or_warm_up_model()",
            "only _compile_or_warm_up_model use capture_model",
        ),
        "graphs are captured after the timing, so they hold the launch that it chose",
        _CAPTURE_HOOK,
    ),
)

PATCHES: dict[Process, tuple[Patch, ...]] = {
    "launcher": _LAUNCHER,
    "frontend": _FRONTEND,
    "core": _CORE,
    "worker": _WORKER,
    "cpu": _CPU,
    "cuda": _CUDA,
}
