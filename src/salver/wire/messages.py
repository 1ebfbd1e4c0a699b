"""The protobuf message classes.

They live in a private pool, so that TensorFlow's own can share the process. The price: they do not pickle, and the
official classes' `CopyFrom` refuses them. Cross those borders as bytes.
"""

from pathlib import Path
from typing import Any, TypeAlias

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

# The classes are made at run time, so a type checker cannot know their fields.
Message: TypeAlias = Any

POOL = descriptor_pool.DescriptorPool()
_DESCRIPTORS = Path(__file__).parent / "protos" / "descriptors.binpb"
for _file in descriptor_pb2.FileDescriptorSet.FromString(_DESCRIPTORS.read_bytes()).file:
    POOL.Add(_file)


def message_class(full_name: str) -> Any:
    return message_factory.GetMessageClass(POOL.FindMessageTypeByName(full_name))


AssetFileDef = message_class("tensorflow.AssetFileDef")
ConfigProto = message_class("tensorflow.ConfigProto")
Example = message_class("tensorflow.Example")
GraphDef = message_class("tensorflow.GraphDef")
OpList = message_class("tensorflow.OpList")
RunOptions = message_class("tensorflow.RunOptions")
SavedModel = message_class("tensorflow.SavedModel")
SignatureDef = message_class("tensorflow.SignatureDef")
TensorProto = message_class("tensorflow.TensorProto")

BatchingParameters = message_class("tensorflow.serving.BatchingParameters")
ClassificationRequest = message_class("tensorflow.serving.ClassificationRequest")
ClassificationResponse = message_class("tensorflow.serving.ClassificationResponse")
GetModelMetadataRequest = message_class("tensorflow.serving.GetModelMetadataRequest")
GetModelMetadataResponse = message_class("tensorflow.serving.GetModelMetadataResponse")
GetModelStatusRequest = message_class("tensorflow.serving.GetModelStatusRequest")
GetModelStatusResponse = message_class("tensorflow.serving.GetModelStatusResponse")
ModelServerConfig = message_class("tensorflow.serving.ModelServerConfig")
ModelSpec = message_class("tensorflow.serving.ModelSpec")
MonitoringConfig = message_class("tensorflow.serving.MonitoringConfig")
MultiInferenceRequest = message_class("tensorflow.serving.MultiInferenceRequest")
MultiInferenceResponse = message_class("tensorflow.serving.MultiInferenceResponse")
PredictionLog = message_class("tensorflow.serving.PredictionLog")
PredictRequest = message_class("tensorflow.serving.PredictRequest")
PredictResponse = message_class("tensorflow.serving.PredictResponse")
RegressionRequest = message_class("tensorflow.serving.RegressionRequest")
RegressionResponse = message_class("tensorflow.serving.RegressionResponse")
ReloadConfigRequest = message_class("tensorflow.serving.ReloadConfigRequest")
ReloadConfigResponse = message_class("tensorflow.serving.ReloadConfigResponse")
SignatureDefMap = message_class("tensorflow.serving.SignatureDefMap")
SSLConfig = message_class("tensorflow.serving.SSLConfig")

ExamplesRequestView = message_class("salver.views.ExamplesRequest")
MultiInferenceRequestView = message_class("salver.views.MultiInferenceRequest")
